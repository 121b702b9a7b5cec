"""Adds up what each user really loses. It watches the cells and the noise, and not the ledger.

It takes a table's cost from the weights of its cells, a reading's from the noise that was drawn,
and a table's users from the events that reached it.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from panstream.core import prices as sums
from panstream.core.table import Table
from panstream.core.window import Window

# How far one cell can move the sums, in L1 norm and in squared L2 norm.
REACH = {"Density": (1, 1), "Guard": (1, 1), "Incidence": (2, 2), "Cropped": (2, 4)}
ORDERS = 1 + np.geomspace(1e-2, 1e4, 4000)[:, None]


def epsilon_of(rho, log_odds):
    each = ORDERS * rho + (log_odds - np.log(ORDERS)) / (ORDERS - 1) + np.log(1 - 1 / ORDERS)
    return np.where(rho > 0, np.maximum(each.min(axis=0), 0), 0)


@dataclass
class Seen:
    query: str
    start_ms: int
    end_ms: int
    budget: object
    drawing: bool
    state: float
    # ln(1 / w), once a reading of the open table has been published.
    exposure: float = 0
    rho: float = 0
    epsilon: float = 0
    users: set = field(default_factory=set)


class Observer:
    """The deployment tells it which shard is at work, and under which budget."""

    def __init__(self, monkeypatch):
        self.shard, self.budget = 0, None
        self.tables, self.copies = {}, set()
        self._memory, self._disk = defaultdict(set), defaultdict(set)
        self._drawn, self._saved = defaultdict(list), defaultdict(list)
        self._noise, self._final = [], False
        self._watch(monkeypatch)

    def saved(self):
        self._disk[self.shard] = set(self._memory[self.shard])
        self._saved[self.shard] += self._drawn.pop(self.shard, [])

    def published(self):
        for seen, rho, epsilon, exposure in self._saved.pop(self.shard, []):
            seen.rho, seen.epsilon = seen.rho + rho, seen.epsilon + epsilon
            seen.exposure = max(seen.exposure, exposure)

    def crashed(self):
        self._memory[self.shard], self._drawn[self.shard] = set(), []

    def lost(self):
        self._disk[self.shard], self._saved[self.shard] = set(), []
        self.crashed()

    def worst_share(self):
        """The largest part of its budget that any user loses in any period."""
        users = set().union(*(seen.users for seen in self.tables.values()))
        return max(map(self._worst_share, users))

    def _worst_share(self, user):
        keys = [key for key, seen in self.tables.items() if user in seen.users]
        own, every = [self.tables[key] for key in keys], list(self.tables.values())
        period_ms, delta, breaches = self.budget.period_ms, self.budget.delta, self.budget.breaches
        firsts = np.unique([(item.start_ms - period_ms + 1, item.end_ms) for item in every])

        def column(name, tables=own):
            return np.array([getattr(item, name) for item in tables])

        def touching(tables):
            starts, ends = column("start_ms", tables)[:, None], column("end_ms", tables)[:, None]
            return (starts < firsts + period_ms) & (ends > firsts)

        touched, drawing = touching(own), column("drawing")
        copies = np.unique([[key in copy for key in keys] for copy in self.copies], axis=0)
        state, exposure = (
            ((copies * costs) @ touched).max(axis=0)
            for costs in (column("state"), column("exposure") * drawing)
        )
        pure = column("epsilon") @ touched
        released = epsilon_of(column("rho") @ touched, breaches * exposure - math.log(delta))
        limits = np.array([item.budget.epsilon for item in every])[:, None] * touching(every)
        return (
            ((breaches * state + pure + released) / limits.max(axis=0, initial=1e-9)).max().round(5)
        )

    def _key(self, layout):
        return self.shard, layout.salt, layout.arcs, layout.first_slot

    def _watch(self, monkeypatch):
        def before(owner, name, note):
            real = getattr(owner, name)

            def noted(*arguments, **options):
                note(*arguments, **options)
                return real(*arguments, **options)

            monkeypatch.setattr(owner, name, noted)

        def add(table, users, *_, **__):
            self.tables[self._key(table.layout)].users.update(users.tolist())
            existing = set().union(*self._memory.values(), *self._disk.values())
            self.copies.add(frozenset(key for key in existing if self.tables[key].users))

        before(Table, "add", add)
        before(Table, "__init__", lambda _, at, *__: self._memory[self.shard].add(self._key(at)))
        before(Table, "wipe", lambda t: self._memory[self.shard].discard(self._key(t.layout)))
        before(Window, "measure", lambda *_, final: setattr(self, "_final", final))
        before(sums, "discrete_gaussian", lambda v, _: self._noise.append((1 / (2 * v), 0)))
        before(sums, "two_sided_geometric", lambda rate, _: self._noise.append((0, rate)))
        start, measure = Window.start.__func__, Table.measure
        monkeypatch.setattr(Window, "start", classmethod(lambda *all: self._opened(start(*all))))
        monkeypatch.setattr(Table, "measure", lambda *all: self._read(all[0], measure(*all)))

    def _opened(self, window):
        plan = window.plan
        for layout in (group.layout for group in plan.groups):
            weights = [sketch.start_weights for sketch in layout.sketches]
            state = max(math.log(max(each) / min(each)) for each in weights)
            seen = Seen(
                plan.query, plan.start_ms, plan.end_ms, self.budget, bool(layout.arcs), state
            )
            self.tables.setdefault(self._key(layout), seen)
        return window

    def _read(self, table, results):
        costs = []
        for sketch, result in zip(table.layout.sketches, results, strict=True):
            if result:
                rho, rate = max(self._noise.pop(0) for _ in result.values)
                l1, squared_l2 = REACH[type(sketch).__name__]
                odds = sum(sketch.start_weights) / min(sketch.start_weights)
                costs.append((rho * squared_l2, rate * l1, 0 if self._final else math.log(odds)))
        worst = np.array(costs, float).reshape(-1, 3).max(axis=0, initial=0)
        self._drawn[self.shard].append((self.tables[self._key(table.layout)], *worst))
        return results

"""Keeps the shards' parts until each slot of a window can be released, once.

A slot is ready when every shard of the window's plan has passed it, or has gone silent. A shard
that passed it without a part had no record in the window, unless its own account shows otherwise.
"""

import heapq
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.config.values import Span
from panstream.core.names import Role
from panstream.core.plan import Measurement, Plan
from panstream.sharding.windows.messages import Message, Part, ShardStatus, Slots
from panstream.sharding.windows.opening import sharding_of
from panstream.sharding.windows.sums import merge
from panstream.windows.completeness.coverage import is_uncovered
from panstream.windows.completeness.gaps import flags_of
from panstream.windows.completeness.shortfall import Shortfall

Labels = frozenset[tuple[str, str]]


class Marks(msgspec.Struct):
    """What has been released of one query."""

    through_ms: int = DAWN_MS
    # For each later window, by its start: the last interim slot released or given up.
    slots: dict[int, int] = {}


@dataclass
class _Window:
    """One plan for each group, and the parts by shard, slot and group."""

    plans: dict[Labels, Plan] = field(default_factory=dict)
    parts: dict[int, dict[int, dict[Labels, Part]]] = field(default_factory=dict)
    # Where in the topic the first part of each slot is.
    offsets: dict[int, int] = field(default_factory=dict)

    @property
    def plan(self) -> Plan:
        return next(iter(self.plans.values()))

    @property
    def is_empty(self) -> bool:
        groups = (by_group for slots in self.parts.values() for by_group in slots.values())
        return all(part.empty for by_group in groups for part in by_group.values())

    def first_from(self, shard: int, slot: int) -> dict[Labels, Part]:
        slots = self.parts.get(shard, {})
        return slots.get(min((other for other in slots if other >= slot), default=0), {})


class Gathering:
    def __init__(self, marks: Mapping[str, Marks], shards: int = 0) -> None:
        self.marks = dict(marks)
        self._standings: dict[int, ShardStatus] = {}
        self._windows: dict[str, dict[int, _Window]] = {}
        # The most that any message has shown.
        self.shards = shards
        # For each query, whether no shard had a record in the last window that was released.
        self.was_empty: dict[str, bool] = {}

    @property
    def first_offset(self) -> int | None:
        """Reading the topic again from here gives back every part that is still needed."""
        windows = [window for by_start in self._windows.values() for window in by_start.values()]
        return min((min(item.offsets.values()) for item in windows if item.offsets), default=None)

    def take(self, message: Message, offset: int) -> None:
        """The first part for a shard, slot and group stands. ValueError for one that cannot."""
        if isinstance(message, ShardStatus):
            self._standings[message.shard] = message
            self.shards = max(self.shards, message.shard + 1)
            return
        item, plan = message.measurement, message.measurement.plan
        if plan.sharding is None or not 0 <= message.shard < plan.sharding.shards:
            raise ValueError("its shard is not in its plan")
        labels, salt = frozenset(plan.groups[0].labels.items()), plan.layout.salt
        marks = self.marks.setdefault(plan.query, Marks())
        if plan.start_ms < marks.through_ms or item.sequence <= marks.slots.get(plan.start_ms, 0):
            return
        window = self._windows.setdefault(plan.query, {}).setdefault(plan.start_ms, _Window())
        if window.plans and window.plan.layout.salt != salt:
            raise ValueError("its plan is not that of the other shards")
        if (known := window.plans.setdefault(labels, plan)) == plan:
            message = replace(message, measurement=replace(item, plan=known))  # one copy will do
        slots = window.parts.setdefault(message.shard, {})
        slots.setdefault(item.sequence, {}).setdefault(labels, message)
        window.offsets.setdefault(item.sequence, offset)
        self.shards = max(self.shards, plan.sharding.shards)

    def release(self, silent: Collection[int]) -> Iterator[list[Measurement]]:
        """The groups of each slot that is ready. It may be left at any point."""
        # The queries whose earliest window is not ready, so that their later ones must wait.
        waiting = set()
        by_query = ([item for _, item in sorted(w.items())] for w in self._windows.values())
        for window in heapq.merge(*by_query, key=_closing_order):
            plan = window.plan
            marks, final = self.marks[plan.query], plan.allowance.interims + 1
            for slot in sorted(slot for slot in window.offsets if slot < final):
                if not self._is_ready(plan, slot, silent):
                    break
                merged = self._merged(window, slot)
                marks.slots[plan.start_ms] = slot
                del window.offsets[slot]
                for slots in window.parts.values():
                    slots.pop(slot, None)
                yield from filter(None, [merged])
            if plan.query in waiting or not self._is_ready(plan, final, silent):
                waiting.add(plan.query)
                continue
            merged = self._merged(window, final)
            self.was_empty[plan.query] = self._windows[plan.query].pop(plan.start_ms).is_empty
            marks.through_ms = plan.next_ms
            marks.slots = {at: slot for at, slot in marks.slots.items() if at > plan.start_ms}
            yield from filter(None, [merged])

    def _is_ready(self, plan: Plan, slot: int, silent: Collection[int]) -> bool:
        shards = range(sharding_of(plan).shards)
        return all(shard in silent or self._has_passed(shard, plan, slot) for shard in shards)

    def _has_passed(self, shard: int, plan: Plan, slot: int) -> bool:
        if (standing := self._standings.get(shard)) is None:
            return False
        if slot > plan.allowance.interims:
            starts = [item.start_ms for item in standing.windows if item.query == plan.query]
            if starts and min(starts) <= plan.start_ms:
                return False
            due_ms = plan.end_ms + plan.grace_ms
        elif slots := _slots_of(standing, plan):
            return slots.passed >= slot
        else:
            due_ms = plan.interim_ms(slot)
        return (
            standing.watermark_ms >= due_ms
            or standing.closed_through_ms.get(plan.query, DAWN_MS) > plan.start_ms
            or (standing.finalized_ms is not None and standing.finalized_ms >= plan.start_ms)
        )

    def _merged(self, window: _Window, slot: int) -> list[Measurement]:
        plan, final = window.plan, slot > window.plan.allowance.interims
        found: dict[Labels, list[Measurement]] = {labels: [] for labels in window.plans}
        common = {"partial"} if self._is_uncovered(window) else set()
        flags = {labels: common.copy() for labels in window.plans}
        shortfalls = []
        for shard in range(sharding_of(plan).shards):
            parts = window.first_from(shard, slot)
            later = next(iter(parts.values()), None)
            if later and later.first_slot > slot:
                parts = {}
            elif later and later.measurement.final and not final:
                return []  # `--finalize` closed it there before this slot, so the final one follows
            if len(parts) < len(found):
                missing = self._why_missing(shard, window, slot, later)
                for labels in found.keys() - parts.keys():
                    flags[labels] |= missing
            shortfalls += [part.shortfall for part in parts.values()][:1]
            for labels, part in parts.items():
                item = part.measurement
                as_of_ms = item.as_of_ms if final else min(plan.interim_ms(slot), plan.end_ms)
                found[labels].append(replace(item, sequence=slot, as_of_ms=as_of_ms))
        shortfall = Shortfall.mean(shortfalls)
        merged = (merge(items, flags[labels]) for labels, items in found.items() if items)
        return [shortfall.flagged(item) for item in merged]

    def _is_uncovered(self, window: _Window) -> bool:
        """It goes by the earliest of the shards that have had a record."""
        begun = [item for item in self._standings.values() if item.covered_from_ms < NEVER_MS]
        firsts_ms = (max(item.covered_from_ms, item.bulk_from_ms) for item in begun)
        unread = [Span(DAWN_MS, min(firsts_ms, default=DAWN_MS))]
        return is_uncovered(Span(window.plan.start_ms, window.plan.end_ms), unread)

    def _why_missing(self, shard: int, window: _Window, slot: int, later: Part | None) -> set[str]:
        """The flags for a shard that has no part in a slot. There are none if it had no record."""
        plan = window.plan
        if not self._has_passed(shard, plan, slot):
            return {"partial"}
        standing = self._standings[shard]
        flags = flags_of(standing.gaps, plan)
        if standing.calendars.get(plan.query) != sharding_of(plan).calendar:
            flags.add("partial")
        if later:
            lost = later.first_slot <= slot or later.measured_slot >= slot
        elif slots := _slots_of(standing, plan):
            lost = slots.measured >= slot
        else:
            lost = self._closed_through_ms(standing, plan) > plan.start_ms
        return flags | {"data_loss"} if lost else flags

    def _closed_through_ms(self, standing: ShardStatus, plan: Plan) -> int:
        """By the shard's account from just before it closed any later window that we know of."""
        for start_ms, window in sorted(self._windows[plan.query].items()):
            finals = window.first_from(standing.shard, window.plan.allowance.interims + 1)
            if start_ms > plan.start_ms and finals:
                return next(iter(finals.values())).closed_through_ms
        return standing.closed_through_ms.get(plan.query, DAWN_MS)


def _closing_order(window: _Window) -> tuple[int, bool]:
    """A table of lost users comes just before the window whose release reports them."""
    return window.plan.end_ms + window.plan.grace_ms, window.plan.role is Role.MAIN


def _slots_of(standing: ShardStatus, plan: Plan) -> Slots | None:
    key = (plan.query, plan.start_ms)
    return next((item for item in standing.windows if (item.query, item.start_ms) == key), None)

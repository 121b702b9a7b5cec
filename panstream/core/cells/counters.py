"""Counts of events by time step, which protect one event and not a user.

There is a counter for each step, and one for each node of a binary tree over blocks of steps. Only
the nodes that a running total needs are kept: node n covers the n & -n blocks that end with block
n. An event is in its step's counter and in at most one node of each level, and the rates of those
counters' noise add up to the epsilon. A counter starts as such noise, which hides the event in the
state, and gets as much again when it is released, which hides it from one who saw the start.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import ClassVar

import numpy as np

from panstream.core.cells.sketch import Cells, Indices, Sketch, Weights
from panstream.core.epsilon import NANOS
from panstream.core.names import Unit
from panstream.core.prices import NoisySums, add_noise
from panstream.core.samplers import Entropy, two_sided_geometrics

# The tree's lowest nodes are this wide: over fewer steps, their own counters add up to less noise.
BLOCK_STEPS = 64


class Counters(Sketch, frozen=True, tag="counters"):
    """Counts a window's events. The cells are its steps and then the nodes, as signed integers."""

    unit: ClassVar[Unit] = Unit.EVENT

    steps: int
    nanos: int
    # The most groups that one event can be in. They share the epsilon.
    memberships: int

    @property
    def state_nanos(self) -> int:
        return self.nanos

    @property
    def _largest_value(self) -> int:
        return 2**64 - 1

    @property
    def nodes(self) -> int:
        return self.size - self.steps

    @property
    def step_divisor(self) -> int:
        """A step's noise has the rate epsilon / this. A tree takes half."""
        return self.memberships * (2 if self.nodes else 1)

    @property
    def node_divisor(self) -> int:
        return self.step_divisor * max(self.nodes.bit_length(), 1)

    def start(self, entropy: Entropy) -> Cells:
        cells = np.zeros(self.size, self.dtype)
        self.rerandomise(cells, entropy)
        return cells

    def rerandomise(self, cells: Cells, entropy: Entropy) -> None:
        counters = cells.view("<i8")
        for part, divisor in [
            (counters[: self.steps], self.step_divisor),
            (counters[self.steps :], self.node_divisor),
        ]:
            noise = two_sided_geometrics(Fraction(self.nanos, NANOS * divisor), part.size, entropy)
            part += noise
            noise.fill(0)

    def update(self, cells: Cells, hits: Indices, weights: Weights, entropy: Entropy) -> None:
        """Add 1 for each event, whose entry in `hits` is its step, from 0."""
        np.add.at(cells, hits, np.uint64(1))
        nodes = hits // BLOCK_STEPS + 1
        while (inside := nodes <= self.nodes).any():
            np.add.at(cells[self.steps - 1 :], nodes[inside], np.uint64(1))
            nodes += nodes & -nodes
        nodes.fill(0)

    def release(self, cells: Cells, step: int, nanos: int, entropy: Entropy) -> NoisySums:
        """Make public the counters that end with this step. Call it once for each, from 1 on.

        The values are the step's count; the sum of the steps past the last node; and then, for
        each of `covering(step)`, the node and the sum of its steps.
        """
        counters = cells.view("<i8")
        steps, nodes = counters[: self.steps], counters[self.steps - 1 :]
        ending = [(steps[step - 1 : step], self.step_divisor)]
        if self.nodes and step % BLOCK_STEPS == 0:
            node = step // BLOCK_STEPS
            ending.append((nodes[node : node + 1], self.node_divisor))
        for counter, divisor in ending:
            counter[:] = add_noise(counter, divisor, nanos, entropy).values

        runs = list(self.covering(step))
        values = [steps[step - 1], steps[runs[0].stop if runs else 0 : step].sum()]
        for run in runs:
            values += [nodes[run.stop // BLOCK_STEPS], steps[run.start : run.stop].sum()]
        return NoisySums(tuple(map(int, values)), self.step_divisor, nanos)

    def covering(self, steps: int) -> Iterator[range]:
        """The steps under each node that makes up the whole blocks of so many, the last first."""
        node = steps // BLOCK_STEPS if self.nodes else 0
        while node:
            yield range((node & (node - 1)) * BLOCK_STEPS, node * BLOCK_STEPS)
            node &= node - 1

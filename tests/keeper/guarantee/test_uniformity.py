"""The cells of real checkpoints look uniform, and so does what lies between two of them.

The pads come from the operating system, so a test raises a false alarm less than once in 10^8.
"""

import itertools

import numpy as np
import pytest
from scipy.stats import binom, chisquare

from panstream.core.keeper import window as masking
from panstream.core.keeper.pads import apply_pad
from panstream.state.store import Store
from tests.support.exactly import events
from tests.support.keeper import UNUSED, LocalKeeper, masked
from tests.support.simulation import NOON

# A test makes under 1,000 comparisons. This leaves a factor of 100 for chi-squared's rough tail.
LEVEL = 1e-13
PAID = {"where": {"plan": "paid"}}
QUERIES = [
    masked(
        500, **PAID, statistics=["distinct_users", "amount"], amount={"field": "sum", "cap": 90}
    ),
    masked(300, **PAID, name="twin", group_by={"fields": {"country": ["DE", "FR"]}}),
]
FIELDS = {"plan": "paid", "country": "DE", "sum": 70}
TRAFFIC = {
    "none": [],
    "one user": events([1], NOON, **FIELDS) * 3000,
    "heavy": events(range(20_000), NOON, **FIELDS),
}


def faults(cells):
    """The ways in which these are not independent, uniform words."""
    octets = cells.view(np.uint8).reshape(cells.size, -1)
    lanes = [*octets.T, *(cells[1:] - cells[:-1]).view(np.uint8).reshape(cells.size - 1, -1).T]
    counts = [np.bincount(lane, minlength=256) for lane in lanes]
    if chisquare(counts, axis=1).pvalue.min() < LEVEL:
        yield "uneven"
    if binom.sf(np.sum(cells == 0) - 1, cells.size, 256.0**-cells.itemsize) < LEVEL:
        yield "too many zeros"


def has_a_repeat(tables):
    """Whether 16 bytes come twice, as they would if two cells took the same part of a stream."""
    blocks = np.concatenate([np.frombuffer(cells, "S16", cells.nbytes // 16) for cells in tables])
    return np.unique(blocks).size < blocks.size


def findings(first, second):
    """What fails, of each checkpoint and their difference, in each table and between any two."""
    gains = [after - before for before, after in zip(first, second, strict=True)]
    views, found = {"first": first, "second": second, "difference": gains}, set()
    for name, tables in views.items():
        if any(fault for cells in tables for fault in faults(cells)):
            found.add(name)
        if has_a_repeat(tables):
            found.add(f"{name} repeats")
        for one, other in itertools.combinations((cells.view("<u2") for cells in tables), 2):
            if any(faults(one[: other.size] - other[: one.size])):
                found.add(f"{name} across tables")
    if any(any(faults(gain - before)) for before, gain in zip(first, gains, strict=True)):
        found.add("difference given the first")
    return found


@pytest.fixture
def checkpoints(simulation, tmp_path):
    def checkpoints(traffic):
        """The tables of two checkpoints, with the traffic before each, and a pad between."""
        sections = {"budget": {"epsilon": 8, "period": "12mo"}, "state": {"checkpoint_every": "9s"}}
        topic = simulation.configure(QUERIES, keeper=UNUSED | {"pad_every": "1m"}, **sections)
        LocalKeeper(tmp_path / "keeper").serve(simulation.context)
        simulation.start()
        copies = []
        for pads in (1, 2):
            topic.produce([*events([0], NOON, plan="free"), *traffic])
            simulation.sleep(45)
            saved = Store(simulation.context.config.state).load()
            assert saved.manifest.progress[0].offset == pads * (1 + len(traffic))
            assert [len(w.masking.sealed_seeds) for w in saved.manifest.windows] == [pads] * 2
            copies.append([cells for tables in saved.cells for cells in tables])
        assert {cells.itemsize for cells in copies[0]} == {2, 4}
        assert min(cells.size for cells in copies[0]) > 10_000
        return copies

    return checkpoints


@pytest.mark.parametrize("traffic", TRAFFIC)
def test_two_checkpoints_and_their_difference_are_uniform(checkpoints, traffic):
    assert findings(*checkpoints(TRAFFIC[traffic])) == set()


def keep_the_first_pad(seed, tables, operation):
    if not any(cells.any() for cells in tables):
        apply_pad(seed, tables, operation)


def add_the_same_pad_again(_seed, tables, operation):
    apply_pad(bytes([len(tables), tables[-1].itemsize]) * 16, tables, operation)


def start_the_stream_anew_for_each_table(seed, tables, operation):
    for cells in tables:
        apply_pad(seed, [cells], operation)


def start_the_stream_anew_within_a_table(seed, tables, operation):
    for half in (slice(None, 4096), slice(4096, None)):
        apply_pad(seed, [cells[half] for cells in tables], operation)


def pad_only_16_bits(seed, tables, operation):
    apply_pad(seed, [cells.view("<u2")[:: cells.itemsize // 2] for cells in tables], operation)


def leave_the_last_cells_out(seed, tables, operation):
    apply_pad(seed, [cells[:-20] for cells in tables], operation)


@pytest.mark.parametrize(
    ("planted", "finding"),
    [
        (keep_the_first_pad, "difference"),
        (add_the_same_pad_again, "difference given the first"),
        (start_the_stream_anew_for_each_table, "second across tables"),
        (start_the_stream_anew_within_a_table, "difference repeats"),
        (pad_only_16_bits, "first"),
        (leave_the_last_cells_out, "second"),
    ],
)
def test_a_pad_that_is_reused_or_falls_short_fails(checkpoints, monkeypatch, planted, finding):
    monkeypatch.setattr(masking, "apply_pad", planted)

    assert finding in findings(*checkpoints(TRAFFIC["one user"]))

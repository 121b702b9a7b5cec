"""Shortcuts into the core, with seeded randomness."""

import os
from datetime import datetime

import numpy as np

from panstream.clock import MIN_MS, NEVER_MS, to_ms
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.input.numbers import number_of
from panstream.questions.releasing.record import make_release
from panstream.windows.batch import Batch, Quantities, Tally, Texts
from panstream.windows.engine import Engine
from panstream.windows.partitions import Chunk, Run, Turn

HOUR, DAY = 3_600_000, 86_400_000
MARCH = 1_772_323_200_000  # 2026-03-01T00:00:00Z


def at(text):
    return to_ms(datetime.fromisoformat(text))


def seeded(seed):
    """Gives the same bytes as `default_rng(seed).bytes`, whose every call is slow, from a pool."""
    generator, pool = np.random.default_rng(seed), bytearray()

    def entropy(size):
        used = max(size + -size % 4, 4)  # numpy draws whole words
        if len(pool) < used:
            pool.extend(generator.bytes(used + 4096))
        drawn = bytes(pool[:size])
        del pool[:used]
        return drawn

    return entropy


def seed_count(usual, thorough):
    """How many seeds a simulation runs. PANSTREAM_TEST_ALL_SEEDS=1 asks for the thorough number."""
    return thorough if os.environ.get("PANSTREAM_TEST_ALL_SEEDS") else usual


def query(**settings):
    defaults = {"name": "q", "window": "all", "epsilon": 1, "expected_users": 1000}
    return QueryConfig.model_validate(defaults | settings)


def exact(size=1000, **settings):
    """Settings with next to no noise and no collisions, so that one lost event shows."""
    return {
        "name": "q",
        "window": "1d",
        "grace": "0s",
        "epsilon": 100,
        "expected_users": size,
        "statistics": ["distinct_users"],
        "universe": {"size": size, "dense_ids": True},
    } | settings


def nearly_exact(size=1000, **settings):
    """For a vast budget. Its ids are hashed, so a few share a cell."""
    return {
        "name": "q",
        "window": "1d",
        "grace": "0s",
        "expected_users": size,
        "statistics": ["distinct_users"],
        "sketches": {"guards": False, "cells_per_user": 100, "resize": False},
    } | settings


def drawing(size=1000, **settings):
    return QueryConfig.model_validate(nearly_exact(size, **settings))


def batch(users, times_ms=MARCH, **fields):
    users = np.array(users, np.uint64)
    return Batch(
        reasons=np.zeros(users.size, np.uint8),
        times_ms=np.broadcast_to(np.array(times_ms, np.int64), users.shape).copy(),
        hashes=users.copy(),
        numbers=users,
        coarse_hashes=users.copy(),
        fields={name: Texts.of(values) for name, values in fields.items()},
        quantities={
            name: Quantities.of(number_of(value, ".") for value in values)
            for name, values in fields.items()
        },
    )


def chunk(users, times_ms, first_offset=0, record_times_ms=NEVER_MS):
    rows = batch(users, times_ms)
    offsets = first_offset + np.arange(len(rows))
    record_times = np.broadcast_to(np.array(record_times_ms, np.int64), offsets.shape)
    return Chunk(rows, offsets, record_times, first_offset + len(rows))


def offer(stream, partition, records, now_ms, tally=None):
    """Gives the stream a turn in which only this partition has records."""
    run = Run(partition, 0, len(records.batch), records.next_offset)
    stream.offer_turn(Turn(records, records.offsets, [run]), tally or Tally(), now_ms)


def measure(counts, entropy, **settings):
    """The final measurement of users with these numbers of events."""
    config = query(**{"expected_users": max(np.count_nonzero(counts), 1)} | settings)
    engine = Engine([config], entropy=entropy)
    window = engine.open(config, Span(MIN_MS, NEVER_MS))
    window.add_users(0, np.repeat(np.arange(len(counts), dtype=np.uint64), counts))
    (measurement,) = engine.close_all()
    return measurement


def release_of(counts, entropy, **settings):
    return make_release(measure(counts, entropy, **settings))


def users_in(measurement):
    return make_release(measurement).distinct_users.value

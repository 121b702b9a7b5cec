"""Runs configs over a table of events, for the tests of event totals and of ratios."""

import json
from functools import partial
from unittest.mock import patch

import jsonschema
import numpy as np
import pyarrow as pa
import pytest

import panstream
from panstream import offline
from panstream.report.release_file import release_schema
from tests.support.core import DAY, HOUR, MARCH, seeded
from tests.support.keeper import UNUSED

MONDAY = MARCH + DAY
SCHEMA = jsonschema.Draft202012Validator(release_schema())
_VAST = {"epsilon": 1e5, "period": "1y"}
_SPARSE = {"guards": False, "cells_per_user": 100, "resize": False}
_PRICINGS = {
    "own": ({}, {"epsilon": 10}),
    "budget": ({"budget": _VAST}, {}),
    "keeper": ({"budget": _VAST, "keeper": UNUSED}, {"sketches": _SPARSE}),
}

every_pricing = pytest.mark.parametrize("pricing", _PRICINGS)


def config(pricing, *queries, users=1000, **sections):
    """With a keeper, figures are nearly exact. Without one, each user is in one kind of cell."""
    keys, own = _PRICINGS[pricing]
    query = {"name": "q", "window": "1d", "grace": "0s", "expected_users": users} | own
    events = {"user": "user", "time": "time"}
    return keys | {"events": events, "queries": [query | item for item in queries]} | sections


def events(counts, day=0, first=0, **columns):
    """So many events for each user, spread over the day. A column has a value for each user."""
    counts = np.asarray(counts)
    users = np.repeat(first + np.arange(counts.size), counts)
    times = MONDAY + day * DAY + np.linspace(0, 24 * HOUR - 1, users.size).astype(np.int64)
    own = {k: np.repeat(np.broadcast_to(v, counts.shape), counts) for k, v in columns.items()}
    return pa.table({"user": users, "time": times} | own)


def released(keys, *tables):
    with patch.object(offline, "Engine", partial(offline.Engine, entropy=seeded(0))):
        releases = panstream.run_config(keys, pa.concat_tables(tables))
    for release in releases:
        SCHEMA.validate(json.loads(release.to_json()))
        assert panstream.Release.from_json(release.to_json()) == release
    return releases


def fits(estimate, truth, within):
    """Whether it is this sure, and no further off than two of its margins."""
    margin = (estimate.high - estimate.low) / 2
    return margin <= within * truth and abs(estimate.value - truth) <= 2 * margin + 1e-4

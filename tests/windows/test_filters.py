import numpy as np
import pytest
from pydantic import ValidationError

from panstream.config.values import field_text
from panstream.windows.engine import Engine
from tests.support.core import batch, exact, query

VALUES = [None, "", "NO", 1, "1.0", 9.5, "10", "12,5", "1,250", -3, True, {"a": 1}, "nan", "inf"]


def passing(condition):
    engine = Engine([query(**exact(len(VALUES), where={"f": condition}))])
    matched = []
    for user, value in enumerate(VALUES):
        before = sum(int(window.arrays[0].sum()) for window in engine.windows)
        engine.add(batch([user], f=[field_text(value)]))
        matched += [value] * (int(np.sum(engine.windows[0].arrays[0])) - before)
    return matched


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("NO", ["NO"]),
        (["1", "true"], [1, "1.0", True]),
        ({"in": ["NO", "10"], "not": "10"}, ["NO"]),
        ({"not": ["NO", "1"]}, [None, "", *VALUES[5:]]),
        ({"exists": True}, [*VALUES[2:-2], "inf"]),
        ({"exists": False}, [None, "", "nan"]),
        ({"exists": True, "in": "nan"}, ["nan"]),
        ("true", [1, "1.0", True]),
        ("false", ["NO"]),
        ({"gte": "10"}, ["10", "12,5", "1,250"]),
        ({"gt": 1, "lt": 12.5}, [9.5, "10"]),
        ({"lte": 1}, [1, "1.0", -3]),
    ],
)
def test_a_condition_passes_just_these_values(condition, expected):
    assert passing(condition) == expected


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        ({}, "give a value"),
        ({"gt": 5, "lt": 5}, "no number meets both"),
        ({"exists": False, "gt": 1}, "has no value to compare"),
        ({"above": 1}, "Extra inputs"),
    ],
)
def test_a_condition_that_cannot_hold_is_refused(condition, reason):
    with pytest.raises(ValidationError, match=reason):
        query(where={"f": condition})

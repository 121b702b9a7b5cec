import json

import numpy as np
import pytest
from jsonschema import Draft202012Validator

from tests.report.samples import estimate, release, saturated, withheld
from tests.support.core import release_of, seeded
from tests.support.daemon import json_lines, panstream
from tests.support.system import ROOT

PUBLISHED = (ROOT / "docs" / "schemas" / "release.json").read_text()
VALIDATOR = Draft202012Validator(json.loads(PUBLISHED))
PLAIN = json.loads(release().to_json())


def test_the_published_schema_is_current():
    Draft202012Validator.check_schema(VALIDATOR.schema)

    assert panstream("schema", "release").stdout == PUBLISHED, (
        "run python -m tests.support.reference"
    )


def test_stored_and_new_releases_validate():
    counts = np.minimum(np.random.default_rng(0).zipf(2, 20_000), 100)
    made = [
        release_of(counts, seeded(1), epsilon=6, universe={"size": 50_000}),
        saturated(),
        withheld(group={"country": "DE"}),
    ]
    text = "".join(f"{item.to_json()}\n" for item in made)
    stored = [path.read_text() for path in (ROOT / "tests" / "fixtures").glob("releases-*.jsonl")]

    assert stored
    assert all(part in text for part in ('"high":null', '"mixture"', '"fractions"', '"end":null'))
    for record in json_lines("".join([text, *stored])):
        VALIDATOR.validate(record)


def test_unknown_fields_and_flags_are_allowed():
    VALIDATOR.validate(PLAIN | {"new": 1, "flags": ["new"], "distinct_users": estimate(1, new=1)})


@pytest.mark.parametrize(
    "change",
    [
        {"schema": 2},
        {"final": "true"},
        {"group": {"country": 1}},
        {"window": {"start": None}},
        {"distinct_users": estimate(1, low=None)},
        {"distinct_users": estimate(-1)},
        {"incidence": [estimate(1)]},
        {"privacy": {"epsilon": 1}},
        {"flags": "partial"},
    ],
    ids=str,
)
def test_a_bad_release_does_not_validate(change):
    assert not VALIDATOR.is_valid(PLAIN | change)

import json

import pytest
from jsonschema import Draft202012Validator

from panstream.errors import PanstreamError
from panstream.report.release_file import parse_releases, release_schema
from tests.tools.event_releases import event_release

VALIDATOR = Draft202012Validator(release_schema())
RELEASE = event_release(0, -3)


def changed(**events):
    record = json.loads(RELEASE.to_json())
    return record | {"events": record["events"] | events}


def test_a_negative_noisy_count_reads_back_and_validates():
    assert parse_releases(RELEASE.to_json().encode(), "file").releases == [RELEASE]
    VALIDATOR.validate(changed())
    assert not VALIDATOR.is_valid(changed(noise_rates=[0]))
    assert not VALIDATOR.is_valid(changed(noisy_count=1.5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise_rates": [0.5, 0]}, "noise_rates holds a rate that is not above 0"),
        ({"noisy_count": -(10**16)}, "events.noisy_count is not between"),
        ({"step": {"start": None, "end": None}}, "events.step needs a start"),
        ({"step": {"start": "noon", "end": "one"}}, "events.step.start is not a time"),
    ],
)
def test_bad_events_are_named(change, message):
    with pytest.raises(PanstreamError, match=f"line 1: .*{message}"):
        parse_releases(json.dumps(changed(**change)).encode(), "file")

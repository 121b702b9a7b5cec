"""The JSON Schema of a release, made from the record that writes it."""

from typing import Any

import msgspec

from panstream.config.schema.document import DIALECT
from panstream.release import SCHEMA, UNITS, Difference, Estimate, Events, Privacy, Release, Window


def release_schema() -> dict[str, Any]:
    _, records = msgspec.json.schema_components([Release], ref_template="#/$defs/{name}")
    estimates: list[type[Estimate]] = [Estimate, *Estimate.__subclasses__()]
    for estimate in estimates:
        least = {} if estimate is Difference else {"minimum": 0}
        records[estimate.__name__]["properties"] |= {
            "value": {"type": "number", **least},
            "low": {"type": "number", **least},
            # JSON has no infinity.
            "high": {"type": ["number", "null"], **least},
        }
    instant = {"type": ["string", "null"], "format": "date-time"}
    records[Window.__name__]["properties"] |= {"start": instant, "end": instant}
    records[Privacy.__name__]["properties"]["unit"]["enum"] = list(UNITS)
    records[Events.__name__]["properties"]["noise_rates"]["items"]["exclusiveMinimum"] = 0
    release = records.pop(Release.__name__)
    release["properties"] |= {"schema": {"const": SCHEMA}, "as_of": instant}
    return {"$schema": DIALECT, **release, "title": "panstream release", "$defs": records}

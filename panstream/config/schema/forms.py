"""What each validator of the config accepts, as JSON Schema.

An editor gives YAML's scalars a type, while the loader reads each as text and then parses it. So
a number can stand for text, text for a number, and `${VAR}` for either.
"""

from collections.abc import Callable
from typing import Any

from panstream.clock import UNIT_MS
from panstream.config.filters import Where
from panstream.config.groups import Name, StepConfig
from panstream.config.query import Users
from panstream.config.sketches import PRIMES
from panstream.questions.catalogue import statistics

Schema = dict[str, Any]
# From the schema of the validator's own type to that of what users write.
Form = Callable[[Schema], Schema]

_VARIABLE = r"\$\{\w+\}"
_DURATION = r"(\d{1,12} ?(ms|s|m|h|d|w) ?)+"
_MONTHS = r"\d{1,12} ?mo"
_NOT_ZERO = "(?=.*[1-9])"
_IPV6 = r"\[[\w:.%]+\]"
_BROKER = rf"({_IPV6}|[\w.-]+)(:\d{{1,5}})?"


def matching(pattern: str, *also: str, **keywords: Any) -> Schema:
    """Text that matches, or that holds a variable; or any value of the types in `also`."""
    kind = [*also, "string"] if also else "string"
    return {"type": kind, "pattern": f"^({pattern})$|{_VARIABLE}", **keywords}


def any_of(*choices: Schema) -> Schema:
    flat = [part for one in choices for part in (one["anyOf"] if [*one] == ["anyOf"] else [one])]
    return flat[0] if len(flat) == 1 else {"anyOf": flat}


def one_of(*values: object) -> Schema:
    return any_of({"enum": list(values)}, {"type": "string", "pattern": _VARIABLE})


TEXT = {"type": ["string", "number", "boolean"]}
INTEGER = matching(r"[+-]?\d[\d_]*(\.0+)?", "integer")
NUMBER = matching(r"[+-]?(\d[\d_]*\.?|\.\d)[\d_]*([eE][+-]?\d+)?", "number")
BOOLEAN = matching("[Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF", "boolean")


def _fixed(schema: Schema) -> Form:
    return lambda _: schema


def _with(**keywords: Any) -> Form:
    return lambda own: own | keywords


def _unchanged(own: Schema) -> Schema:
    return own


def _not_null(own: Schema) -> Schema:
    return any_of(*(choice for choice in own.get("anyOf", [own]) if choice != {"type": "null"}))


def _one_or_more(own: Schema) -> Schema:
    return any_of(own["items"], own)


def _duration(pattern: str, *examples: str) -> Schema:
    return matching(pattern, examples=list(examples))


_POSITIVE_DURATION = _duration(_NOT_ZERO + _DURATION, "30s", "1h30m", "7d")
_PERIOD = _duration(f"{_NOT_ZERO}({_DURATION}|{_MONTHS})", "1h", "1d", "1w", "1mo")
_INSTANT = matching(r"\d{4}-?[\dW].*", "integer", examples=["2026-03-01", "2026-03-01T09:00:00Z"])
_SPAN = {
    "type": "object",
    "properties": {"start": _INSTANT, "end": _INSTANT},
    "required": ["start", "end"],
    "additionalProperties": False,
}
_BROKERS = any_of(
    matching(f"{_BROKER}( *, *{_BROKER})*", examples=["localhost:9092"]),
    {"type": "array", "items": matching(_BROKER), "minItems": 1},
)
_VERSION = matching(r"[vV]\d.*|\d+\.\d+\.\d.*", examples=["1.9.0"])
_VALUES = _one_or_more({"type": "array", "items": TEXT, "minItems": 1})

# By module and name. A validator that runs before its type's own, or in its place, must be here
# or declare a `json_schema_input_type`. One that runs after can only refuse more, so it may be.
FORMS: dict[str, Form] = {
    "builtins.str": _unchanged,
    "section._listed": _one_or_more,
    "values.duration_ms": _fixed(any_of(_duration(f"0|{_DURATION}", "0s", "1m"), {"const": 0})),
    "values.positive_duration_ms": _fixed(_POSITIVE_DURATION),
    "values.period": _fixed(any_of(_PERIOD, matching(r"[1-9]\d? ?y"))),
    "values.topic": _fixed(matching("[A-Za-z0-9._-]{1,249}", "number", "boolean")),
    "paths.field_path": _fixed(matching(r'[^."\\]+(\.[^."\\]+)*', "number", "boolean")),
    "values.zone_name": _fixed(matching(r"[\w+/-]+", examples=["UTC", "Europe/Paris"])),
    "query.QueryConfig._window": _fixed(any_of(_PERIOD, {"const": "all"}, _SPAN)),
    "query.QueryConfig._slide": _fixed(any_of(_PERIOD, {"type": "null"})),
    "query.QueryConfig._given": _not_null,
    "query.QueryConfig._measurable": _with(minimum=0.001),
    "filters._bound": _fixed(
        any_of(NUMBER, matching(r"\d{4}-\d\d-\d\d.*"), _VERSION, {"type": "null"})
    ),
    "filters._bare_values": lambda own: any_of(_VALUES, own),
    "model._statistic": lambda _: one_of(*statistics()),
    "sketches._prime": _fixed(one_of(*PRIMES, *map(str, PRIMES))),
    "events._size_bytes": _fixed(matching(r"\d[\d_]* ?([KkMm][Ii]?)?[Bb]?", "integer")),
    "events._texts": _unchanged,
    "kafka._brokers": _fixed(_BROKERS),
    "kafka._secret": _unchanged,
    "kafka._switch": lambda own: any_of(_not_null(own), BOOLEAN),
    "kafka.KafkaClientConfig._none_refused": _unchanged,
    "http.HttpConfig.<lambda>": _fixed(matching(rf"({_IPV6}|[\w.-]*):\d{{1,5}}")),
    "http.HttpConfig._given": _not_null,
    "model.Config._given": _not_null,
    "model.CheckedQuery._of_a_funnel": _unchanged,
}
# The same, for those that take just what a type would.
INPUT_TYPES: dict[str, Any] = {
    "query._users_or_map": Users | dict[str, Users],
    "groups._list_or_map": tuple[StepConfig, ...] | dict[Name, Where],
}


def _duration_text(duration_ms: int) -> str:
    exact = [unit for unit, size_ms in UNIT_MS.items() if duration_ms % size_ms == 0]
    unit = exact[-1] if duration_ms else "s"
    return f"{duration_ms // UNIT_MS[unit]}{unit}"


# How to write a default that the model holds in its parsed form.
SPELLINGS: dict[str, Callable[[Any], str]] = {
    "values.duration_ms": _duration_text,
    "values.positive_duration_ms": _duration_text,
    "http.HttpConfig.<lambda>": str,
}

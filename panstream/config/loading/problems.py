"""Turns pydantic's errors into a key and a reason that a person can act on."""

import difflib
import functools
import re
from collections.abc import Iterator

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from panstream.config.section import KeyedError, Section

Key = tuple[str | int, ...]

_REASONS = {
    "missing": "this key is required",
    "greater_than": "{input} is not above {gt:g}",
    "greater_than_equal": "{input} is below {ge:g}",
    "less_than_equal": "{input} is above {le:,.0f}",
    "literal_error": "{input!r} is not {expected}",
    "union_tag_invalid": "type {tag!r} is not one of {expected_tags}",
    "union_tag_not_found": "the key `type` is required",
    "int_parsing": "{input!r} is not a whole number",
    "float_parsing": "{input!r} is not a number",
    "finite_number": "{input!r} is not a finite number",
    "bool_parsing": "{input!r} is not true or false",
    "too_short": "the list is empty",
    "too_long": "the list has more than {max_length} entries",
    "string_too_short": "the text is empty",
    "string_type": "expected a single value",
    "tuple_type": "expected a list",
    "dict_type": "expected keys and values",
    "model_type": "expected keys and values",
    "model_attributes_type": "expected keys and values",
    "value_error": "{error}",
}


def key_text(key: Key) -> str:
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
    return text.removeprefix(".") or "the config"


def problems(error: ValidationError) -> Iterator[tuple[Key, str]]:
    details = error.errors()
    parents = {detail["loc"][:size] for detail in details for size in range(len(detail["loc"]))}
    for detail in details:
        key = detail["loc"]
        # A list whose entries are all bad is also reported as empty, which only misleads.
        if key in parents:
            continue
        # A default that follows other keys is reported wherever one of those is bad.
        if detail["type"] == "default_factory_not_called":
            continue
        cause = detail.get("ctx", {}).get("error")
        if isinstance(cause, KeyedError):
            # It starts at the top of the config, or else at the section that raised it.
            key = cause.key if cause.key[:1] == key[:1] else (*key, *cause.key)
        elif key[:1] == ("sinks",):
            key = key[:2] + key[3:]  # pydantic puts the sink's type into the path
        yield key, _reason(detail)


def keywords_in_other_case(error: ValidationError) -> Iterator[tuple[Key, str]]:
    """Where a value such as `JSON` is a keyword but for its letter case, and that keyword."""
    for detail in error.errors():
        context = detail.get("ctx", {})
        if detail["type"] == "literal_error":
            key, given, expected = detail["loc"], detail["input"], context["expected"]
        elif detail["type"] == "union_tag_invalid":
            key, given, expected = (
                (*detail["loc"], "type"),
                context["tag"],
                context["expected_tags"],
            )
        else:
            continue
        for keyword in re.findall(r"'([^']+)'", expected):
            if isinstance(given, str) and given.lower() == keyword.lower():
                yield key, keyword


def _reason(detail: ErrorDetails) -> str:
    if detail["type"] == "extra_forbidden":
        return _unknown_key(str(detail["loc"][-1]))
    if detail["input"] is None:
        return "a value is required"
    template = _REASONS.get(detail["type"])
    if template is None:
        return detail["msg"]
    return template.format(input=detail["input"], **detail.get("ctx", {}))


@functools.cache
def _known_keys() -> set[str]:
    return {
        field.alias or attribute
        for section in Section.__subclasses__()
        for attribute, field in section.model_fields.items()
    }


def _unknown_key(name: str) -> str:
    known = _known_keys()
    if name in known:
        return "unknown key here; check its indentation"
    guesses = difflib.get_close_matches(name[:100].lower(), sorted(known), n=1, cutoff=0.8)
    return f"unknown key; did you mean {guesses[0]}?" if guesses else "unknown key"

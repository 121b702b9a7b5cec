"""Finds where the values that filters list narrowly miss those that records have."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from panstream.config.matching import version_of
from panstream.config.paths import EVERY
from panstream.config.values import NESTED, field_text, is_nothing
from panstream.core.plan import Condition
from panstream.input.checking.check import Finding, Usable, absent
from panstream.input.numbers import number_of
from panstream.windows.filters import compares_versions

_URL_ENDING = re.compile("[?#]")
_LIKE_A_PATTERN = re.compile(r".*\*.*|%.+|/.+/i|\^.+", re.DOTALL)
_OTHER_SYNTAX = re.compile(r"^%|[^\d]%$|^\.\*|^\^")
_SEPARATOR = re.compile("[,;|]")
_MOST_NAMED = 5


def _without_ending(url: str) -> str:
    return _URL_ENDING.split(url, maxsplit=1)[0].rstrip("/") if "/" in url else url


# Each way to miss a value: what both have in common, how the record's differs, and the remedy.
_NEAR: list[tuple[Callable[[str], str], str, str]] = [
    (
        str.casefold,
        "in another letter case",
        "Spell it as they do, or use `like`, which ignores case",
    ),
    (_without_ending, "with a final slash or a query string", "Use `like` with a final `*`"),
]


class TextCheck:
    """Checks one field against all the conditions that a query has on its text."""

    def __init__(self, path: str, conditions: Sequence[Condition]) -> None:
        self._path = path
        lists = (own for item in conditions for own in (item.one_of, item.none_of) if own)
        self._listed = dict.fromkeys(filter(None, (field_text(x) for own in lists for x in own)))
        self._wants_versions = any(map(compares_versions, conditions))
        self._patterns = [
            x for item in conditions for x in (*(item.like or ()), *(item.not_like or ()))
        ]
        self._compares = bool(self._listed) or self._wants_versions or bool(self._patterns)
        # For each way to miss, the first listed value that has each common form.
        self._forms = [{form(text): text for text in reversed(self._listed)} for form, *_ in _NEAR]
        self._met: set[str] = set()
        self._missed: defaultdict[int, set[str]] = defaultdict(set)
        self._kinds: set[str] = set()
        self._has_versions = self._has_odd_versions = self._is_joined = False

    def note(self, rows: Usable) -> None:
        # A listed value, such as the country NA, is no null marker.
        texts = set(rows.matcher.texts(self._path).distinct) - {None}
        self._met |= self._listed.keys() & texts
        others = texts - self._listed.keys()
        if "text" not in self._kinds:
            self._kinds |= {_kind(text) for text in others if not is_nothing(text)}
        if NESTED in others or any(text[:1] + text[-1:] == "[]" for text in others):
            self._kinds.add(NESTED)
        for text in others if self._wants_versions else ():
            self._has_versions |= bool(version := version_of(text))
            self._has_odd_versions |= not version and text[:1].isdigit()
        if self._path.endswith(EVERY) and not self._is_joined:
            parts = (part.strip() for text in others for part in _SEPARATOR.split(text))
            self._is_joined = not self._listed.keys().isdisjoint(parts)
        for way, forms in enumerate(self._forms if self._listed else ()):
            self._missed[way] |= {forms[x] for x in forms.keys() & map(_NEAR[way][0], others)}

    def findings(self) -> Iterator[Finding]:
        path, kinds = self._path, self._kinds - {NESTED}
        if not (self._kinds or self._met):
            yield absent(path)
            return
        if NESTED in self._kinds and self._compares:
            yield Finding(
                f"the field {path!r} holds lists or objects, and an object or a list can never "
                f"match a value. Use `has` or {path}.* for the items of a list, or name what is "
                f"inside, as in {path}.NAME"
            )
        if self._wants_versions and kinds and not self._has_versions:
            yield Finding(f"the field {path!r} never holds a version, such as 1.9.0")
        elif self._has_odd_versions:
            yield Finding(
                f"some versions in the field {path!r} cannot be read, and are in no range"
            )
        if self._is_joined:
            yield Finding(
                f"the field {path!r} has items that are joined in one text, which is no list. Send "
                "a list, or use `like`"
            )
        for pattern in filter(_OTHER_SYNTAX.search, self._patterns):
            yield Finding(
                f"in the pattern {pattern!r}, only `*` is special. It stands for any text"
            )
        is_unlike = kinds and "text" not in kinds and kinds.isdisjoint(map(_kind, self._listed))
        if self._listed and is_unlike and not self._met:
            yield Finding(
                f"in the field {path!r}, {' and '.join(sorted(kinds))} can never match the values "
                "that the config lists"
            )
        for way, missed in self._missed.items():
            _, how, remedy = _NEAR[way]
            if never := self._named(missed - self._met):
                yield Finding(
                    f"no record has {never} in the field {path!r}, but some have it {how}. {remedy}"
                )
            if partly := self._named(missed & self._met):
                yield Finding(
                    f"some records have {partly} in the field {path!r} {how}, and those do not "
                    "match. Use `like`"
                )
        if patterns := self._named({*filter(_LIKE_A_PATTERN.fullmatch, self._listed)} - self._met):
            yield Finding(
                f"no record has {patterns} in the field {path!r}, since it is compared letter by "
                "letter. For a pattern with `*`, use `like` or `not_like`"
            )

    def _named(self, chosen: set[str]) -> str:
        names = [repr(text) for text in self._listed if text in chosen]
        more = [f"{len(names) - _MOST_NAMED:,} more"] * (len(names) > _MOST_NAMED)
        return " or ".join([*names[:_MOST_NAMED], *more])


def _kind(text: str) -> str:
    if text == NESTED:
        return NESTED
    if text.lower() in ("true", "false"):
        return "booleans"
    return "text" if number_of(text, ".") is None else "numbers"

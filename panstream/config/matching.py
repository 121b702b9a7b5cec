"""What a filter compares text with, beside values and numbers: patterns and versions."""

import re
from collections.abc import Callable, Iterable

from panstream.config.values import field_text

_LONGEST_VERSION = 100
_VERSION = re.compile(
    r"v?(?P<numbers>\d+(?:\.\d+)*)"
    r"(?:(?:-|\.?(?=a|b|rc|dev|pre))(?P<preview>[a-z\d.-]+))?"
    # A build, as in 1.9.0+17 and 1.9.0 (17), does not order versions.
    r"(?:[+ (_].*|\.(?:release|final|ga))?",
    re.ASCII,
)
_IDENTIFIER = re.compile(r"\d+|[a-z]+", re.ASCII)

# The numbers without final zeros, whether it is a release, and the identifiers of a preview.
Version = tuple[tuple[int, ...], bool, tuple[tuple[str, int], ...]]


def pattern_test(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Whether any of the patterns matches a whole text, in any letter case.

    `*` stands for any text. Each piece between two of them is looked for once, at its earliest
    place, so the time is linear in the length of the text.
    """
    pieces = [(field_text(pattern) or "").casefold().split("*") for pattern in patterns]
    with_points = [own for own in pieces if "." in "".join(own)]

    def test(text: str) -> bool:
        folded = text.casefold()
        # The version 2.0 has become 2 by now, and must still match 2.*.
        return any(_matches(own, folded) for own in pieces) or (
            folded.isdigit() and any(_matches(own, f"{folded}.0") for own in with_points)
        )

    return test


def _matches(pieces: list[str], text: str) -> bool:
    if len(pieces) == 1:
        return text == pieces[0]
    first, *middle, last = pieces
    start, end = len(first), len(text) - len(last)
    if start > end or not (text.startswith(first) and text.endswith(last)):
        return False
    for piece in middle:
        if (found := text.find(piece, start, end)) < 0:
            return False
        start = found + len(piece)
    return True


def version_of(text: str) -> Version | None:
    """A key that orders versions as Semantic Versioning does, with 1.9 equal to 1.9.0."""
    if len(text) > _LONGEST_VERSION or not (match := _VERSION.fullmatch(text.lower())):
        return None
    numbers = list(map(int, match["numbers"].split(".")))
    while numbers and not numbers[-1]:
        numbers.pop()
    words = _IDENTIFIER.findall(match["preview"] or "")
    preview = tuple(("", int(word)) if word.isdigit() else (word, 0) for word in words)
    return tuple(numbers), not preview, preview


def is_plainly_version(text: str) -> bool:
    """Whether it is a version that no one would take for a number, as 1.9.0 and v2 are."""
    return bool(version_of(text)) and (text[0] in "vV" or text.count(".") > 1)

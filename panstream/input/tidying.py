"""Gives a list's values their one form, so that a page is the same whatever its query string.

It uses no parser from `urllib`, since those keep the URLs that they have seen in a cache.
"""

import re
from collections.abc import Callable

from panstream.config.values import NESTED, composed, field_text, is_nothing

LONGEST_VALUE = 200
_LONGEST_READ = 4096
# Null markers that are also a country, and a usual name for a plan or a medium.
_MEANT = ("NA", "none")
_EMPTY_IN_LOGS = "-"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_AFTER_SCHEME = r"(?:[a-zA-Z][a-zA-Z\d+.-]*:)?//"
_PATH = re.compile(
    # Without a scheme, only a name with a domain or a port before a slash is taken for a host.
    rf"(?:{_AFTER_SCHEME}[^/?#]*|[\w.-]+(?:\.[a-zA-Z]{{2,24}}|:\d{{1,5}})(?=/))?([^?#]*)"
)
_HOST = re.compile(rf"(?:{_AFTER_SCHEME})?(?:[^/?#]*@)?(\[[^]/?#]*]|[^/?#:]*)")


def _path(url: str) -> str:
    match = _PATH.match(url)
    assert match
    return match[1].partition(";jsessionid=")[0] or "/"


def _host(url: str) -> str:
    match = _HOST.match(url)
    assert match
    return match[1].lower().rstrip(".")


_FORMS: dict[str, Callable[[str], str]] = {
    "text": str,
    "lower": str.lower,
    "path": _path,
    "host": _host,
}


def tidied(value: object, form: str) -> str | None:
    """The value as a list names it, or None where there is none. The version 2.0 keeps its zero."""
    text = value.strip()[:_LONGEST_READ] if isinstance(value, str) else field_text(value)
    if (
        text is None
        or text in (NESTED, _EMPTY_IN_LOGS)
        or (is_nothing(text) and text not in _MEANT)
    ):
        return None
    if not ((text := _FORMS[form](text)).isascii() and text.isprintable()):
        text = _UNPRINTABLE.sub("\ufffd", composed(text))
    return f"{text[: LONGEST_VALUE - 1]}…" if len(text) > LONGEST_VALUE else text or None

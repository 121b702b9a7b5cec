"""Finds where the field of a list has no values, or values that no two users would share."""

import re
from collections.abc import Iterator

from panstream.config.groups import TopConfig
from panstream.config.values import NESTED
from panstream.input.checking.check import Finding, Severity, Usable, absent
from panstream.windows.batch import Tidied

_WITH_QUERY = re.compile(r"/[^?]*\?\w+=")


class ListCheck:
    def __init__(self, top: TopConfig) -> None:
        self._field = Tidied(top.field, top.form)
        self._has_values = self._has_queries = False
        # What the field holds where tidying leaves nothing of it.
        self._has_nested = self._has_hostless = False

    def note(self, rows: Usable) -> None:
        values = [*filter(None, rows.matcher.texts(self._field.column).distinct)]
        self._has_values |= bool(values)
        if self._field.form in ("text", "lower") and not self._has_queries:
            self._has_queries = any(map(_WITH_QUERY.search, values))
        if not self._has_values:
            written = rows.texts(self._field.path, rows.matcher.passing(()))
            self._has_nested |= NESTED in written
            self._has_hostless |= any(text != NESTED for text in written)

    def findings(self) -> Iterator[Finding]:
        path = self._field.path
        if self._has_queries:
            yield Finding(
                f"the field {path!r} holds URLs with query strings, each of which is a value of "
                "its own. Give the list `as: path` or `as: host`"
            )
        if self._has_values:
            return
        if self._has_hostless:
            text = f"the field {path!r} holds no URL with a host, which `as: host` needs"
            yield Finding(text, Severity.UNREADABLE)
        elif self._has_nested:
            text = f"the field {path!r} holds lists or objects. Name what is inside, as in"
            yield Finding(f"{text} {path}.* or {path}.NAME", Severity.UNREADABLE)
        else:
            yield absent(path)

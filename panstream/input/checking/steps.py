"""Finds the steps whose events lack a field that they need to be counted."""

from collections.abc import Iterator

import numpy as np

from panstream.core.plan import Condition, Filter
from panstream.input.checking.check import Finding, Usable


class StepCheck:
    """Checks that a step's events have a field of the query's `where`, or of its groups."""

    def __init__(self, step: str, where: Filter, path: str, *, is_of_groups: bool) -> None:
        self._step, self._where, self._is_of_groups = step, where, is_of_groups
        self._exists = Condition(path, exists=True)
        self._events = self._lacking = 0
        self._is_anywhere = False

    def note(self, rows: Usable) -> None:
        own, has = rows.matcher.passing(self._where), rows.matcher.passing((self._exists,))
        self._events += int(np.count_nonzero(own))
        self._lacking += int(np.count_nonzero(own & ~has))
        self._is_anywhere |= bool(has.any())

    def findings(self) -> Iterator[Finding]:
        if not (self._is_anywhere and 2 * self._lacking > self._events):
            return
        how_many = "the records" if self._lacking == self._events else "most records"
        remedy = (
            "Send it with every step, or use `funnel` with a keeper, which takes a user's group "
            "from the first step"
            if self._is_of_groups
            else "Send it with every step, or move that condition into the steps that have it"
        )
        yield Finding(
            f"{how_many} of the step {self._step!r} lack the field {self._exists.path!r}, so that "
            f"step leaves them out. {remedy}"
        )

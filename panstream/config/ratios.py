"""One entry of `ratios`: the users of one query over those of another."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from panstream.config.query import QueryConfig
from panstream.config.section import Section

# A checkpoint keeps the shorter windows' figures until the longer one closes.
_MOST_AVERAGED = 1000


class RatioConfig(Section):
    name: Annotated[str, Field(min_length=1, max_length=100)]
    of: str
    to: str

    def fault(self, queries: Mapping[str, QueryConfig]) -> tuple[str, str] | None:
        """The key to change, and why."""
        if self.name in queries or not self.name.isprintable():
            return "name", f"{self.name!r} names a query, or holds a control character"
        for key, name in (("of", self.of), ("to", self.to)):
            if name not in queries:
                return key, f"no query is called {name!r}"
            if queries[name].counts_events or "distinct_users" not in queries[name].statistics:
                return key, f"{name!r} does not release distinct_users"
        of, to = queries[self.of], queries[self.to]
        if of.timezone != to.timezone:
            return "to", "the two queries have different time zones"
        if of.window == "all" or to.window == "all":
            if of.window != to.window:
                return "to", "only one of the two queries has the window `all`"
        else:
            steps = [(q.slide or q.window).longest_ms for q in (of, to) if q.window != "all"]
            if max(of.window.longest_ms, to.window.longest_ms) > _MOST_AVERAGED * min(steps):
                return "to", f"over {_MOST_AVERAGED:,} windows would be averaged"
        if not self.pairs(queries):
            return "to", "the two queries have no group in common, and neither has a total"
        return None

    def pairs(
        self, queries: Mapping[str, QueryConfig]
    ) -> list[tuple[dict[str, str], dict[str, str]]]:
        """Each group goes with the same group of the other query, or else with its total."""
        of, to = ([group.labels for group in queries[name].groups] for name in (self.of, self.to))
        if of == [{}]:
            return [({}, labels) for labels in to]
        return [(a, a if a in to else {}) for a in of if a in to or {} in to]

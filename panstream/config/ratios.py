"""One entry of `ratios`: the users of one query over those of another."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from panstream.config.query import QueryConfig
from panstream.config.section import Section


class RatioConfig(Section):
    name: Annotated[str, Field(min_length=1, max_length=100)]
    of: str
    to: str

    def pairs(
        self, queries: Mapping[str, QueryConfig]
    ) -> list[tuple[dict[str, str], dict[str, str]]]:
        """The groups to divide: each with the same group of the other query, or its total."""
        of, to = ([group.labels for group in queries[name].groups] for name in (self.of, self.to))
        if of == [{}]:
            return [({}, labels) for labels in to]
        return [(a, a if a in to else {}) for a in of if a in to or {} in to]

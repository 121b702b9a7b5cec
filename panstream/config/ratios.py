"""One entry of `ratios`: a figure of one query over a figure of the same or another."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, NamedTuple

from pydantic import Field

from panstream.config.groups import OTHER
from panstream.config.query import QueryConfig
from panstream.config.section import Section

USERS = "distinct_users"
# All other figures have a dot in their path.
_ONE_WORD = (USERS, "cropped_mean", "retention")
Labels = dict[str, str]


class Side(NamedTuple):
    """What `of` or `to` names."""

    query: str
    figure: str

    @classmethod
    def named(cls, text: str, queries: Collection[str]) -> "Side":
        """Names may hold dots. So the longest one wins that leaves nothing, or a figure's path."""
        if text in queries:
            return cls(text, USERS)
        cuts = [at for at, letter in enumerate(text) if letter == "." and text[:at] in queries]
        sides = [cls(text[:at], text[at + 1 :]) for at in reversed(cuts)]
        likely = [side for side in sides if "." in side.figure or side.figure in _ONE_WORD]
        return next(iter(likely or sides), cls(text, USERS))


class RatioConfig(Section):
    name: Annotated[str, Field(min_length=1, max_length=100)]
    of: str
    to: str

    def sides(self, queries: Collection[str]) -> tuple[Side, Side]:
        return Side.named(self.of, queries), Side.named(self.to, queries)

    def pairs(
        self,
        queries: Mapping[str, QueryConfig],
        listed: Mapping[str, Sequence[Labels]] | None = None,
    ) -> list[tuple[Labels, Labels]]:
        """The groups to divide: each with the same group of the other query, or its total.

        `listed` has the groups that lists have had. Without it, ranks stand in for their entries.
        """
        of, to = (queries[side.query] for side in self.sides(queries))
        ours, theirs = (
            (listed or {}).get(query.name, [group.labels for group in query.groups])
            for query in (of, to)
        )
        if not of.group_by:
            return [({}, labels) for labels in theirs]
        has_total = any(not group.labels for group in to.groups)
        pairs: list[tuple[Labels, Labels]] = []
        for labels in ours:
            if _has_like(of, to, labels):
                # A list's `other` is whatever its own entries leave.
                is_rest = (of.top or to.top) and OTHER in labels.values()
                pairs += [(labels, labels)] * (of is to or not is_rest)
            elif has_total:
                pairs.append((labels, {}))
        return pairs


def _has_like(of: QueryConfig, to: QueryConfig, labels: Labels) -> bool:
    """Whether `to` can have this group. A list can have any value, so its total never stands in."""
    if not (to.top and labels):
        return any(group.labels == labels for group in to.groups)
    return [*labels] == [to.top.field] and (not of.top or of.top.form == to.top.form)

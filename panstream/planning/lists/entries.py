"""Which queries are lists, and the sizes that their entries' errors are set against."""

from collections.abc import Sequence

from panstream.config.groups import OTHER
from panstream.config.query import QueryConfig

# So many entries are a list's larger ones. No more declared groups than this make no list.
_LARGER = 5
# No entry counts as smaller than this part of the largest.
_LEAST_OF_THE_LARGEST = 0.1


def entry_places(query: QueryConfig) -> list[int]:
    """The places of a list's entries among its groups. There are none if the query is no list.

    Each step, age and arm matters however small it is, so those make no list.
    """
    group_by = query.group_by
    if not group_by or group_by.step_names or group_by.cohort or group_by.baseline:
        return []
    places = [
        place
        for place, group in enumerate(query.groups)
        if group.labels and not (group_by.other and OTHER in group.labels.values())
    ]
    return places if query.top or len(places) > _LARGER else []


def is_list(query: QueryConfig) -> bool:
    return bool(entry_places(query))


def judged_sizes(query: QueryConfig, users: Sequence[int]) -> list[float]:
    """The size of each group, but in a list no less than that of its larger entries.

    Were each entry's error set against its own size, the tail would get nearly all of the budget.
    """
    larger = sorted((users[place] for place in entry_places(query)), reverse=True)[:_LARGER]
    least = max(larger[-1], _LEAST_OF_THE_LARGEST * larger[0]) if larger else 0
    return [max(count, least) for count in users]


def public_labels(query: QueryConfig, place: int) -> tuple[dict[str, str | None], int | None]:
    """A group's labels, and its rank if it is an entry whose value is yet to be found."""
    if query.top and place < query.top.count:
        return {query.top.field: None}, place + 1
    return {**query.groups[place].labels}, None

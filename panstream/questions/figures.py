"""How a question describes its figures, so that every output can show them without knowing it."""

from enum import Enum, auto
from typing import Any, NamedTuple

from panstream.release import Estimate, Release


class Form(Enum):
    """How a figure's numbers are written."""

    COUNT = auto()
    QUANTITY = auto()
    SHARE = auto()


class Place(Enum):
    """Where the page shows a figure."""

    # At the top, with its trend.
    HEADLINE = auto()
    # Beside the trend of its question's headline, or else of the users.
    BESIDE_TREND = auto()
    # On the card that every question gets unless it has one of its own.
    DEFAULT_CARD = auto()
    OWN_CARD = auto()


class Figure(NamedTuple):
    """One field of a release that holds an estimate, or a list of them."""

    # Such as `growth.lost`. It is also the figure's name in rows.
    path: str
    # Its words in the terminal. Here and in `title`, {item} and {release} are filled in.
    label: str
    form: Form
    # The help text of its metric. Without one, it has no metric.
    meaning: str = ""
    # Its words on the page, where they are not the label's.
    title: str = ""
    place: Place = Place.DEFAULT_CARD
    # Its name in metrics, where that does not follow from the path.
    metric: str = ""

    def estimates(self, release: Release) -> list[Estimate]:
        node: Any = release
        for name in self.path.split("."):
            node = getattr(node, name, None)
        node = node or (release.extra or {}).get(self.path)
        return node if isinstance(node, list) else [node] if node else []

    def of(self, release: Release) -> Estimate | None:
        """Its estimate, for a figure that is not a list."""
        return next(iter(self.estimates(release)), None)

    def title_of(self, release: Release, item: Estimate) -> str:
        return (self.title or self.label.capitalize()).format(release=release, item=item)

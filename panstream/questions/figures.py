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
    form: Form
    # The help text of its metric. Without one, it has no metric.
    meaning: str = ""
    place: Place = Place.DEFAULT_CARD
    # Its words in the terminal, those on the page, and its name in metrics, where they do not
    # follow from the path. In the first two, {item} and {release} are filled in.
    label: str = ""
    title: str = ""
    metric: str = ""
    # Whether a window has one value of it, which a ratio can then take.
    is_single: bool = True
    # Whether the values of short windows add up to that of a long one, as revenue's do.
    adds_up: bool = False
    # Where a release has the cap that each user counts up to in it. The first that is set holds.
    caps: tuple[str, ...] = ()

    def form_in(self, release: Release) -> Form:
        """How its numbers are written in this release. Not every ratio is a share."""
        return Form.QUANTITY if release.divides and not release.divides.share else self.form

    def cap_in(self, release: Release) -> float | None:
        return next(filter(None, (_at(release, path) for path in self.caps)), None)

    def estimates(self, release: Release) -> list[Estimate]:
        node = _at(release, self.path) or (release.extra or {}).get(self.path)
        return node if isinstance(node, list) else [node] if node else []

    def of(self, release: Release) -> Estimate | None:
        """Its estimate, for a figure that is not a list."""
        return next(iter(self.estimates(release)), None)

    def label_of(self, release: Release, item: Estimate) -> str:
        if self.label:
            return self.label.format(release=release, item=item)
        words, cap = self.path.replace(".", " ").replace("_", " "), self.cap_in(release)
        # A ratio says the cap of each side where it says what it divides.
        return f"{words} (up to {cap:,.15g} a user)" if cap and not release.divides else words

    def title_of(self, release: Release, item: Estimate) -> str:
        return (
            self.title.format(release=release, item=item)
            or self.label_of(release, item).capitalize()
        )


def _at(release: Release, path: str) -> Any:
    node: Any = release
    for name in path.split("."):
        node = getattr(node, name, None)
    return node

"""How often users came, where the noise lets it be seen."""

import math

from panstream.numerics.pbd.fitting import CLOSE
from panstream.release import Mixture, Pbd
from panstream.report import words
from panstream.report.cards.parts import CardRow, CardTable, Part, Plot, numbers_behind
from panstream.report.charts.histogram import has_histogram, histogram, is_drawn
from panstream.report.history import Series

_MOST_ROWS = 100
_TOO_NOISY = (
    "Too noisy to show. Telling users apart by their number of events takes more users, "
    "a longer window or more of the privacy budget than counting them does."
)
_PBD = (
    "A Poisson binomial distribution (PBD) is the shape to expect if all users are alike, "
    "each with the same few chances to come."
)


def frequency(series: Series) -> Part | None:
    finals = (window.final for window in reversed(series.windows))
    candidates = [series.closed, series.current, *finals]
    release = next((item for item in candidates if item and has_histogram(item)), None)
    if not release:
        return None
    chart = histogram(release)
    columns = {"Exactly": release.incidence, "At least": release.heavy_hitters}
    given = {heading: column for heading, column in columns.items() if column}
    rows = [
        CardRow(words.counted(items[0].k, "event"), [*map(words.plain, items)])
        for items in zip(*given.values(), strict=False)
    ]
    table = CardTable(["Users with", *given], rows[:_MOST_ROWS])
    if not rows and release.pbd:
        rows = [
            CardRow(words.counted(mass.k, "event"), [words.Value(words.percent(mass.p), "")])
            for mass in release.pbd.pmf
        ]
        table = CardTable(["Users with", "Share, by the PBD"], rows[:_MOST_ROWS])
    return Part(
        title="How often users came",
        kind="frequency",
        when=words.covered(release),
        flags=release.flags,
        instead="" if chart else _TOO_NOISY,
        plots=[Plot(chart)] if chart else [],
        notes=[fit(release.pbd)] if chart and release.pbd else [],
        folds=[numbers_behind(table, len(rows) - _MOST_ROWS)] if chart else [],
    )


def fit(pbd: Pbd) -> str:
    """What a PBD is, and how close this one is to the truth."""
    text = f"{_PBD} {_verdict(pbd)}"
    if not is_drawn(pbd):
        return f"{text} It is not drawn."
    if mixture := pbd.mixture:
        kinds = words.counted(len(mixture.components), "kind")
        text += f" A mixture of {kinds} of user {_gap(mixture)}."
    return text


def _verdict(pbd: Pbd) -> str:
    if pbd.distance_high is None:
        return _unbounded_verdict(pbd)
    if pbd.fits:
        return f"One fits here, with a mean of {pbd.mean:.2f} events: it {_gap(pbd)}."
    if pbd.inconclusive:
        return (
            f"This release is too noisy to say whether one fits: the best {_gap(pbd)},"
            f" and the limit for a fit is {CLOSE:.0%} of those who came."
        )
    return f"None fits here: the best {_gap(pbd)}."


def _unbounded_verdict(pbd: Pbd) -> str:
    """Before 0.5.0 a distance had no interval, and `fits` said only that noise could explain it."""
    if pbd.inconclusive:
        return "This release is too noisy to say whether one fits."
    gap = _gap(pbd)
    if pbd.fits:
        return (
            f"The best has a mean of {pbd.mean:.2f} events and {gap}. Noise could explain that,"
            " but this release does not say how close the curve is to the truth."
        )
    return f"None fits exactly: the best {gap}, which is more than noise explains."


def _gap(curve: Pbd | Mixture) -> str:
    """How far a curve is from the truth, rounded outward, or else from the noisy bars."""
    if curve.distance_low is None or curve.distance_high is None:
        return f"differs from the bars by {curve.distance:.0%} of users"
    low, high = (round(100 * end, 2) for end in (curve.distance_low, curve.distance_high))
    return f"misplaces {math.floor(low)}% to {math.ceil(high)}% of users"

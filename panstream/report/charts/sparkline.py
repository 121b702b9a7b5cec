"""A group's last few windows, small enough for a row of a table."""

from collections.abc import Sequence

from panstream.config.values import Span
from panstream.report.charts.canvas import SIDE, Scale, box, level
from panstream.report.history import Series, has_value
from panstream.report.measures import Measure

_MOST_WINDOWS = 12


def sparkline(series: Series, measure: Measure, spans: Sequence[Span]) -> dict[str, str]:
    """Its paths by CSS class. Each of the query's closed `spans` has a place, drawn or not."""
    spans = spans[-_MOST_WINDOWS:]
    finals = {window.span: window.final for window in series.windows}
    drawn = [
        (place, release, estimate)
        for place, span in enumerate(spans)
        if (release := finals.get(span)) and (estimate := measure.of(release))
    ]
    if len(spans) < 2 or not drawn:
        return {}
    scale = Scale.of_releases([release for _, release, _ in drawn], measure.of, least_step=1e-4)
    band, values, joins_at = [], [], None
    for place, release, estimate in drawn:
        left, right = (SIDE * edge // len(spans) for edge in (place, place + 1))
        band.append(box(left, right, scale.y(estimate.high), scale.y(estimate.low)))
        if has_value(release):
            y = scale.y(estimate.value)
            values.append(f"V{y}H{right}" if joins_at == left else level(left, right, y))
            joins_at = right
    return {"band": "".join(band), "final": "".join(values)}

"""The page that `panstream smooth --plot` writes."""

import numpy as np

from panstream.report import words
from panstream.report.html import render
from panstream.tools.smoothing.chart import smoothed_chart
from panstream.tools.smoothing.sampler import MOST_RHAT, Smoothed

_MOST_CHARTS = 48


def render_smoothed(result: Smoothed) -> str:
    rows = np.argsort(-result.mean.sum(axis=1), kind="stable")[:_MOST_CHARTS].tolist()
    return render(
        "tools/smoothing/page.html",
        result=result,
        convergence=convergence(result),
        charts=[(words.group(result.groups[row]), smoothed_chart(result, row)) for row in rows],
    )


def convergence(result: Smoothed) -> str:
    return (
        f"the chains {'agree' if result.converged else 'do not agree yet'}: R-hat is above "
        f"{MOST_RHAT} in {np.mean(result.rhat > MOST_RHAT):.1%} of cells, and 1% is allowed"
    )

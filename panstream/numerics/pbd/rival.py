"""The verdict on a fit. A test over all residues is blunt, so the fit also meets one rival.

The rival is geometric: far more spread out than any PBD, as real traffic usually is.
"""

from typing import NamedTuple

import numpy as np

from panstream.numerics.forward import Forward
from panstream.numerics.pbd.single import Fit

# A true PBD's misfit is this much above a rival's about once in 10,000 releases, and the reverse.
_CLEAR_MISFIT = 14
# A rival nearer than this in total variation is no different answer.
_FAR = 0.2
_RIVALS = 40


class Verdict(NamedTuple):
    fits: bool
    inconclusive: bool


def judge(forward: Forward, fit: Fit) -> Verdict:
    if not forward.explains(fit.misfit, fit.parameters):
        return Verdict(fits=False, inconclusive=False)
    seen = 1 - fit.shape.absent
    load = fit.load * (seen if forward.known_load else 1)
    stops = 1 / np.geomspace(1.2, forward.reach, _RIVALS)[:, None]
    terms = stops * forward.points / (1 - (1 - stops) * forward.points) - 1
    lead = np.array([forward.misfit(load * term) for term in terms]) - fit.misfit
    if lead.min() < -_CLEAR_MISFIT:
        return Verdict(fits=False, inconclusive=False)

    masses = fit.shape.pmf(3 * forward.reach)[1:] / max(seen, 1e-9)
    shared = np.minimum(masses, stops * (1 - stops) ** np.arange(masses.size)).sum(axis=1)
    far_but_as_good = (shared < 1 - _FAR) & (lead < _CLEAR_MISFIT)
    return Verdict(fits=True, inconclusive=bool(far_but_as_good.any()))

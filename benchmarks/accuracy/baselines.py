"""Other estimators, simulated in the same way. Their errors are relative, as in `Score`."""

import math

import numpy as np
from scipy.linalg import circulant
from scipy.optimize import linprog, minimize_scalar
from scipy.special import expit

from benchmarks.accuracy.simulation import Generator
from benchmarks.accuracy.trials import MEAN, ONE_BIN, USERS
from panstream.numerics.readings import Floats

_TALK_PRIME, _CROP = 31, 5
_TALK_RELEASED = 0.1
_BUCKETS, _LEVELS = 4096, 24


def rms(errors: list[float]) -> float:
    return math.sqrt(np.mean(np.square(errors)))


def talk(users: int, shape: Floats, epsilon: float, generator: Generator) -> dict[str, float]:
    """Dwork, Naor, Pitassi, Rothblum and Yekhanin's estimators, on generous terms: a known
    universe of twice the users with a cell each, and the whole epsilon for each statistic.
    """
    state, released = epsilon * (1 - _TALK_RELEASED), epsilon * _TALK_RELEASED
    counts = generator.multinomial(users, shape)
    counts[0] = users
    events, lean = np.arange(counts.size), -math.expm1(-state) / 2

    def fired(cells: int) -> float:
        ones = generator.binomial([cells, 2 * users - cells], [0.5 + lean, 0.5]).sum()
        return float(ones + generator.laplace(scale=1 / released) - users) / lean

    cropped = np.minimum(events, _CROP)
    wrapped = int(generator.binomial(counts, cropped / _CROP).sum())

    start = np.exp(-state * np.arange(_TALK_PRIME) / (_TALK_PRIME - 1))
    blur = circulant(start / start.sum())
    residues = np.bincount(events % _TALK_PRIME, counts, _TALK_PRIME).astype(np.int64)
    seen = generator.multinomial(residues, blur.T).sum(axis=0)
    noisy = (seen + generator.laplace(scale=2 / released, size=_TALK_PRIME)) / users
    return {
        USERS: fired(users) / users - 1,
        ONE_BIN: float(_least_largest_residual(blur, noisy)[1] - counts[1] / users),
        MEAN: _CROP * fired(wrapped) / float(counts @ cropped) - 1,
    }


def _least_largest_residual(matrix: Floats, target: Floats) -> Floats:
    size = target.size
    column = -np.ones((size, 1))
    result = linprog(
        c=np.eye(size + 1)[-1],
        A_ub=np.block([[matrix, column], [-matrix, column]]),
        b_ub=np.concatenate([target, -target]),
    )
    assert result.x is not None
    return np.asarray(result.x[:size], float)


def sketch_flip_merge(users: int, epsilon: float, generator: Generator) -> float:
    """Hehir, Ting and Cormode's sketch: probabilistic counting with every bit flipped at random,
    read by composite likelihood.
    """
    shares = 0.5 ** np.minimum(np.arange(1, _LEVELS + 1), _LEVELS - 1)
    hit = np.array([_occupied(n, generator) for n in generator.multinomial(users, shares)])
    lie = float(expit(-epsilon))
    ones = generator.binomial(hit, 1 - lie) + generator.binomial(_BUCKETS - hit, lie)

    def misfit(log_users: float) -> float:
        one = 1 - lie - (1 - 2 * lie) * (1 - shares / _BUCKETS) ** math.exp(log_users)
        return -float(ones @ np.log(one) + (_BUCKETS - ones) @ np.log1p(-one))

    near = min(np.arange(0.0, 25), key=misfit)
    return math.exp(minimize_scalar(misfit, bounds=(near - 1, near + 1)).x) / users - 1


def _occupied(users: int, generator: Generator) -> int:
    if users > 25 * _BUCKETS:
        return _BUCKETS
    return int(np.count_nonzero(np.bincount(generator.integers(_BUCKETS, size=users))))


def cramer_rao(users: int, epsilon: float) -> float:
    """The least error of any unbiased count from hashed bits, at the best load, with the whole
    epsilon spent on the state.
    """
    lie, loads = float(expit(-epsilon)), np.geomspace(1e-3, 4, 2000)
    one = 1 - lie - (1 - 2 * lie) * np.exp(-loads)
    slope = (1 - 2 * lie) * np.exp(-loads)
    # Less the Poisson variation of the users themselves, which independent cells imply.
    return math.sqrt((float(np.min(one * (1 - one) / (slope**2 * loads))) - 1) / users)

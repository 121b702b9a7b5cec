"""The error of `learn-pbd` against sample size, its speed, and its audit."""

import time

import numpy as np
from scipy.stats import poisson_binom

from panstream.core.epsilon import NANOS
from panstream.core.samplers import SYSTEM_ENTROPY
from panstream.release import Pbd
from panstream.tools.audit.games import LEARNER_CASES, audit
from panstream.tools.pbd.coins import Floats, pbd_pmf
from panstream.tools.pbd.evidence import Evidence
from panstream.tools.pbd.hypotheses import learn_poisson, learn_sparse
from panstream.tools.pbd.learner import fit
from panstream.tools.pbd.noise import Counts, noisy_histogram

TRIALS, RUNS = 400, 20
CASES = {
    "sparse": np.concatenate([np.ones(150), [0.1, 0.3, 0.5, 0.8, 0.95], np.zeros(245)]),
    "heavy": np.linspace(0.05, 0.75, TRIALS),
}


def draw(masses: Floats, size: int, random: np.random.Generator) -> Counts:
    return random.choice(masses.size, size, p=masses / masses.sum())


def masses_of(pbd: Pbd, trials: int) -> Floats:
    masses = np.zeros(trials + 1)
    masses[[item.k for item in pbd.pmf]] = [item.p for item in pbd.pmf]
    return masses


def distance(one: Floats, other: Floats) -> float:
    return float(np.abs(one - other).sum() / 2)


def _run(truth: Floats, size: int, random: np.random.Generator) -> list[float]:
    samples, start = draw(truth, size, random), time.perf_counter()
    histogram = noisy_histogram(samples, TRIALS, NANOS, SYSTEM_ENTROPY)
    pbd = fit(histogram)
    seconds, evidence = time.perf_counter() - start, Evidence.of(histogram)
    exact = np.bincount(samples, minlength=TRIALS + 1) / size
    estimates = masses_of(pbd, TRIALS), learn_sparse(evidence), learn_poisson(evidence), exact
    return [*(distance(item, truth) for item in estimates), seconds, pbd.fits]


def main() -> None:
    random = np.random.default_rng(0)
    print("| Case | Samples | Result | Worst | Birgé | Poisson | Exact histogram | Seconds | Fit |")
    print("|---" * 9 + "|")
    for name, coins in CASES.items():
        for size in (200, 500, 2000, 20_000, 200_000):
            runs = np.array([_run(pbd_pmf(coins), size, random) for _ in range(RUNS)])
            result, *others, seconds, fits = runs.mean(axis=0)
            errors = " | ".join(f"{item:.3f}" for item in (result, runs[:, 0].max(), *others))
            print(f"| {name} | {size:,} | {errors} | {seconds:.2f} | {fits:.0%} |", flush=True)

    coins, start = random.random(10**6), time.perf_counter()
    pbd_pmf(coins)
    print(f"pbd_pmf of a million coins: {time.perf_counter() - start:.2f} s")
    gaps = pbd_pmf(coins[:2000]) - poisson_binom.pmf(np.arange(2001), coins[:2000])
    print(f"largest difference from SciPy, at 2,000 coins: {np.abs(gaps).max():.1e}")
    for finding in (item for case in LEARNER_CASES for item in audit(case, 20_000)):
        print(f"{finding.sketch}: loss at least {finding.loss_at_least:.2f}, claim {finding.claim}")


if __name__ == "__main__":
    main()

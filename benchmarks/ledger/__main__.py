"""CPU time a day and the size of the ledger, over three simulated years.

A day includes making up its events, counting them, closing its windows and estimating their
releases, planning and opening the next ones, two checkpoints with their receipts, and the report
of what has been spent. It includes no Kafka and no decoding.
"""

import os

# Before numpy loads: on small matrices more threads only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.ledger import traffic
from benchmarks.ledger.traffic import START_MS, THREE_YEARS, YEARLY, Years
from benchmarks.scores import Score, print_table
from panstream.clock import UNIT_MS
from panstream.planning.budget.spent import spent_of
from panstream.questions.releasing.record import make_release

CASES = {
    "dip": ("20 daily queries with a weekend dip", traffic.dipping),
    "drift": ("20 daily queries of unlike sizes that grow and shrink", traffic.drifting),
}
_DAYS = (33, 104, 399, 730, THREE_YEARS)
_HEADINGS = ["Code", "Days", "CPU-seconds a day", "`ledger.json` at the end", "Kafka's copy"]
_HEADINGS += ["RMS error", "Saturated", "Skipped"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--days", type=int, default=THREE_YEARS)
    parser.add_argument("--earlier", type=Path, help="a built checkout that joins the run")
    parser.add_argument("--earlier-days", type=int, default=104, help="when to stop that one")
    parser.add_argument("--rows", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for case in options.only:
        if options.rows:
            print(json.dumps(list(_rows(case, options.days))))
        else:
            print_table(CASES[case][0], _HEADINGS, _both(case, options))


def _both(case: str, options: argparse.Namespace) -> Iterator[list[str]]:
    yield from (["this version", *row] for row in _rows(case, options.days))
    if options.earlier:
        rows = _earlier_rows(options.earlier, case, min(options.days, options.earlier_days))
        yield from (["the earlier version", *row] for row in rows)


def _earlier_rows(checkout: Path, case: str, days: int) -> list[list[str]]:
    """This benchmark, on that checkout's product and on its support code."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "benchmarks").symlink_to(Path(__file__).resolve().parents[1])
        for name in ("panstream", "tests"):
            Path(folder, name).symlink_to(checkout.absolute() / name)
        command = [sys.executable, "-P", "-m", "benchmarks.ledger", "--rows", "--only", case]
        environment = os.environ | {"PYTHONPATH": folder}
        output = subprocess.check_output([*command, "--days", str(days)], env=environment)
    rows: list[list[str]] = json.loads(output)
    return rows


def _rows(case: str, days: int) -> Iterator[list[str]]:
    """Each is about the days since the one before."""
    users = CASES[case][1]
    with tempfile.TemporaryDirectory() as folder:
        years = Years(Path(folder), traffic.filtered(["1d"] * len(users(0)), users, YEARLY))
        engine, config = years.life.stream.engine, years.life.config
        for last in sorted({min(day, days) for day in (*_DAYS, days)}):
            first, began = years.day, time.process_time()
            score, saturated = Score(), 0
            while years.day < last:
                for final in years.live():
                    release, day = make_release(final), (final.plan.start_ms - START_MS)
                    assert release.distinct_users
                    truth = users(day // UNIT_MS["d"])[int(release.query.removeprefix("q"))]
                    score.add(release.distinct_users, round(truth))
                    saturated += "saturated" in release.flags
                spent_of(engine.ledger, config.budget, engine.queries)
            yield [
                f"{first + 1:,} to {last:,}",
                f"{(time.process_time() - began) / (last - first):.2f}",
                f"{years.ledger_bytes / 1000:,.0f} kB",
                f"{len(years.kafka[0]):,} bytes",
                score.text(),
                f"{saturated:,}",
                f"{(last - max(first, 1)) * len(users(0)) - len(score.errors):,}",
            ]


if __name__ == "__main__":
    main()

import argparse
import compileall
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import contests, keeper
from benchmarks.keeper import accuracy, resources
from benchmarks.processes import print_table
from tests.support.servers.apache_kafka import ApacheKafka
from tests.support.system import ROOT


def main() -> None:
    parts = ["workloads", "guesses", "histogram", "month", "backlog"]
    parser = argparse.ArgumentParser(description=keeper.__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--estimates", type=int, default=1200, help="of each figure")
    parser.add_argument("--events", type=int, default=10_000_000, help="in each backlog")
    parser.add_argument("--days", type=int, nargs="+", default=[1, 7], help="of each backlog")
    parser.add_argument("--runs", type=int, default=3, help="of each backlog and of the contests")
    contests.add_argument(parser)
    options = parser.parse_args()

    tables: dict[str, Callable[[], accuracy.Rows]] = {
        "workloads": lambda: accuracy.workloads(options.estimates),
        "guesses": lambda: accuracy.wrong_guesses(options.estimates),
    }
    if options.contests:
        data = contests.Contests(options.contests)
        tables["histogram"] = lambda: accuracy.histogram(data, options.runs)
    elif "histogram" in options.only:
        print("The histogram is left out, since it needs --contests.\n")
    for rows in (make() for name, make in tables.items() if name in options.only):
        print_table(next(rows), rows)

    if {"month", "backlog"} & {*options.only}:
        compileall.compile_dir(ROOT / "panstream", quiet=1)  # as installing does
        with tempfile.TemporaryDirectory() as folder, ApacheKafka(folder) as kafka:
            if "month" in options.only:
                resources.months_end(kafka, Path(folder), options.events // 10)
            if "backlog" in options.only:
                for days in options.days:
                    resources.backlog(kafka, Path(folder), options.events, days, options.runs)


if __name__ == "__main__":
    main()

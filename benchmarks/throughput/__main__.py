import argparse
import tempfile
from pathlib import Path

from benchmarks import throughput
from benchmarks.throughput import live
from benchmarks.throughput.backlog import PARTS, Bench
from tests.support.servers.apache_kafka import ApacheKafka


def main() -> None:
    parts = ["live", "shards", *PARTS]
    parser = argparse.ArgumentParser(description=throughput.__doc__)
    parser.add_argument("--events", type=int, default=10_000_000, help="in each backlog")
    parser.add_argument("--seconds", type=int, default=60, help="of each run on live traffic")
    parser.add_argument("--runs", type=int, default=3, help="report the run of median CPU time")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--quix-python", help="an interpreter with the `benchmarks` extra")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ApacheKafka(folder) as kafka:
        if {"live", "shards"} & set(options.only):
            setups = list(live.SETUPS)[: None if "shards" in options.only else 1]
            live.race(kafka, Path(folder), options.seconds, options.runs, setups)
        bench = Bench(kafka, Path(folder), options)
        for name, run in PARTS.items():
            if name in options.only:
                run(bench)


if __name__ == "__main__":
    main()

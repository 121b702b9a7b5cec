"""Prints the tables of docs/accuracy.md, and draws its plots."""

import os

# Before numpy loads: on small matrices more threads only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
from pathlib import Path

import numpy as np

from benchmarks.accuracy import plots, sweep, tables

TABLES = {
    "targets": tables.targets,
    "coverage": tables.coverage,
    "sweep": sweep.sweep,
    "plan": tables.predictions,
    "pbd": tables.pbd,
    "large-counts": tables.large_counts,
}


def main() -> None:
    parts = [*TABLES, "plots"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--runs", type=int, default=1000, help="slow rows take a part of these")
    parser.add_argument("--images", type=Path, default=Path("docs/images"))
    arguments = parser.parse_args()
    generator = np.random.default_rng()
    for part in arguments.only:
        print(f"\n## {part}\n", flush=True)
        if part == "plots":
            plots.draw(arguments.images, arguments.runs, generator)
            continue
        for number, row in enumerate(TABLES[part](arguments.runs, generator)):
            print("|", " | ".join(row), "|" + f"\n{'|---' * len(row)}|" * (number == 0), flush=True)


if __name__ == "__main__":
    main()

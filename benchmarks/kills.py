"""SIGKILLs the daemon at random moments under load, on Apache Kafka, and checks every release."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tests.support.crashes.kills import run_kills
from tests.support.servers.apache_kafka import ApacheKafka

# Daemons on topics of their own. Most of a life is spent waiting for the group, not on a core.
LANES = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--own-epsilon", action="store_true", help="and not a yearly budget")
    arguments = parser.parse_args()
    each = -(-arguments.kills // LANES)
    with tempfile.TemporaryDirectory() as folder, ApacheKafka(folder) as kafka:

        def lane(seed: int) -> Any:
            return run_kills(
                kafka,
                Path(tempfile.mkdtemp(dir=folder)),
                each,
                seed,
                budgeted=not arguments.own_epsilon,
            )

        with ThreadPoolExecutor(LANES) as pool:
            outcomes = list(pool.map(lane, range(LANES)))

    faults = [fault for outcome in outcomes for fault in outcome.faults]
    print(
        f"{each * LANES} kills, {sum(outcome.events for outcome in outcomes):,} events, "
        f"{sum(outcome.days for outcome in outcomes):,} windows, "
        f"{sum(outcome.resent for outcome in outcomes):,} releases resent, {len(faults)} faults",
        *faults,
        sep="\n",
    )
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()

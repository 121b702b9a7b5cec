import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import lists
from benchmarks.lists import pause, retail, weeks
from benchmarks.lists.curator import Curator
from benchmarks.lists.scoring import FIGURES, Scores
from benchmarks.lists.site import Site, site_config
from benchmarks.processes import print_table
from tests.support.servers.apache_kafka import ApacheKafka


def main() -> None:
    parts = ["site", "retail", "pause"]
    parser = argparse.ArgumentParser(description=lists.__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--runs", type=int, default=5, help="of the site's twelve weeks")
    text = "the Online Retail log, as CSV with the columns user_id, timestamp and country"
    parser.add_argument("--retail", type=Path, metavar="FILE", help=text)
    options, site = parser.parse_args(), Site()

    if "site" in options.only:
        _print(_site(site, options.runs))
    if "retail" in options.only and options.retail:
        _print(retail.countries(options.retail))
    elif "retail" in options.only:
        print("The real shop's countries are left out, since they need --retail.\n")
    if "pause" in options.only:
        with tempfile.TemporaryDirectory() as folder, ApacheKafka(folder) as kafka:
            _print(pause.pauses(kafka, Path(folder), site))


def _print(rows: Iterator[list[str]]) -> None:
    print_table(next(rows), rows)


def _site(site: Site, runs: int) -> Iterator[list[str]]:
    yield ["Figure", "Target", "Keeper", "Target", "No keeper", "OpenDP"]
    with_one, without, peer = (Scores(site) for _ in range(3))
    curator = Curator(site)
    for _ in range(runs):
        weeks.score_run(site, site_config(keeper=True), with_one)
        weeks.score_run(site, site_config(keeper=False), without)
        curator.score_run(peer)
    columns = zip(FIGURES, with_one.cells(), without.cells(), peer.cells(), strict=True)
    for (figure, *targets), masked, noisy, theirs in columns:
        yield [figure, targets[0], masked, targets[1], noisy, theirs]


if __name__ == "__main__":
    main()

"""`panstream report` and `panstream export`."""

import os
import sys
from pathlib import Path

from panstream.cli.output import destination
from panstream.errors import ConfigError, PanstreamError
from panstream.release import Release
from panstream.report.history import distinct
from panstream.report.page import render_page
from panstream.report.release_file import parse_releases
from panstream.report.rows.row import rows_of
from panstream.report.source import find_releases, is_url


def write_report(source: str, output: Path) -> None:
    destination.require_page(output, "; `panstream export` writes .csv, .xlsx and .parquet")
    destination.write(output, render_page(_load(source, output)).encode())


def write_rows(source: str, output: Path) -> None:
    from panstream.report.rows.files import WRITERS

    ending = ".csv" if output == destination.STDOUT else destination.require_ending(output, WRITERS)
    rows = list(rows_of(distinct(_load(source, output))))
    destination.write(output, WRITERS[ending](rows))


def _load(source: str, output: Path) -> list[Release]:
    """Having none is an error, since that is what a command that failed leaves in a pipe."""
    if source == "-":
        name = "standard input"
        found = parse_releases(sys.stdin.buffer.read(), name)
    else:
        name, found = source, find_releases(source, os.environ.get("PANSTREAM_TOKEN"))
        # Releases cannot be made again without spending the budget again.
        if not is_url(source) and output.exists() and output.samefile(source):
            raise ConfigError(f"--output: {output} is the file of releases itself")
    for number in found.cut_lines:
        print(f"warning: {name}: line {number} is cut short, and is left out", file=sys.stderr)
    if not found.releases:
        raise PanstreamError(f"{name}: there are no releases, so nothing was written")
    return found.releases

"""The arguments of these commands. Each imports its work only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

Releases = Annotated[
    str,
    typer.Argument(
        metavar="RELEASES", help="A JSON Lines file of releases, or a daemon's URL; - is stdin."
    ),
]
Page = Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")]


@app.command()
def report(releases: Releases, output: Page) -> None:
    """Draw releases as one self-contained page."""
    from panstream.cli.output.releases import write_report

    write_report(releases, output)


@app.command()
def export(
    releases: Releases,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="A .csv, .xlsx or .parquet file; - is CSV to stdout."),
    ],
) -> None:
    """Write releases as a table, with one row for each estimate."""
    from panstream.cli.output.releases import write_rows

    write_rows(releases, output)

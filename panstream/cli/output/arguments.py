"""The arguments of these commands. Each imports its work only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from panstream.tools.commands.arguments import Quoting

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


@app.command()
def init(
    output: Annotated[Path, typer.Option("--output", "-o", help="The config to write.")],
    sample: Annotated[
        str | None, typer.Argument(metavar="[SAMPLE]", help="A file of events; - is stdin.")
    ] = None,
    kafka: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Sample a topic instead.")
    ] = None,
    topic: Annotated[str | None, typer.Option(metavar="NAME", help="With --kafka.")] = None,
    user: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Where the user id is, if it is not found.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The same for the time.")
    ] = None,
    time_format: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Such as '%d/%m/%Y %H:%M'.")
    ] = None,
    dialect: Quoting = None,
) -> None:
    """Write a first config from a sample of events. Each run spends epsilon 0.1 off the ledger."""
    from panstream.cli.init.command import Given, write_config

    write_config(sample, kafka, topic, Given(user, time, time_format, dialect), output)


@app.command()
def statement(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config file.")],
    output: Page,
) -> None:
    """Write one printable page for a privacy officer: what is read, kept, promised and spent."""
    from panstream.cli.output.statement import write_statement

    write_statement(config, output)

"""The arguments of the offline tools. Each imports its work only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from panstream.config.values import DecimalMark, Dialect
from panstream.errors import ConfigError

app = typer.Typer()

_PANEL = "Offline tools"

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines even on a terminal.")]
Query = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which query, if the releases have several.")
]
Quoting = Annotated[
    Dialect | None,
    typer.Option(help="How a CSV or TSV file quotes its cells."),
]
Mark = Annotated[DecimalMark | None, typer.Option(help="It settles numbers such as 1,250.")]


@app.command(rich_help_panel=_PANEL)
def learn_pbd(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A table of counts, or releases; - is stdin.")
    ],
    trials: Annotated[
        int | None, typer.Option(help="The largest possible count. Do not take it from the data.")
    ] = None,
    epsilon: Annotated[float | None, typer.Option(help="The most that one sample loses.")] = None,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which column, if there are several.")
    ] = None,
    dialect: Quoting = None,
    as_json: AsJson = False,
) -> None:
    """Learn a Poisson binomial distribution privately, or find unusual windows in releases."""
    from panstream.tools.commands.inputs import load
    from panstream.tools.commands.learn_pbd import learn

    learn(load(file, dialect), column, trials, epsilon, as_json=as_json)


@app.command(rich_help_panel=_PANEL)
def smooth(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="Releases of events, or a matrix of groups by steps; - is stdin."
        ),
    ],
    noise_rate: Annotated[
        list[float] | None,
        typer.Option(help="A matrix's noise has P(z) ~ exp(-rate |z|). Repeat for each layer."),
    ] = None,
    query: Query = None,
    rank: Annotated[int, typer.Option(help="How many patterns the groups share.")] = 5,
    confidence: Annotated[float, typer.Option(help="Of each credible interval.")] = 0.9,
    iterations: Annotated[
        int | None, typer.Option(help="Of each chain. By default 300 to 1,500, by size.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="An HTML file to draw the result in.")] = None,
    dialect: Quoting = None,
    decimal_mark: Mark = None,
    as_json: AsJson = False,
) -> None:
    """Infer the true counts behind noisy ones, with credible intervals."""
    from panstream.tools.commands.smooth import smooth_file

    smooth_file(
        file,
        noise_rate or [],
        query=query,
        rank=rank,
        confidence=confidence,
        iterations=iterations,
        plot=plot,
        dialect=dialect,
        mark=decimal_mark,
        as_json=as_json,
    )


@app.command(rich_help_panel=_PANEL)
def learn_rule(
    label: Annotated[str, typer.Option(metavar="ATTRIBUTE", help="What the rule predicts.")],
    file: Annotated[
        str | None,
        typer.Argument(metavar="FILE", help="A table, or releases of named groups; - is stdin."),
    ] = None,
    features: Annotated[
        list[str] | None,
        typer.Option(metavar="ATTRIBUTES", help="Yes-or-no columns, or NAME=VALUE, with commas."),
    ] = None,
    epsilon: Annotated[float | None, typer.Option(help="The most that one row loses.")] = None,
    error: Annotated[float, typer.Option(help="The share that the rule may get wrong.")] = 0.05,
    confidence: Annotated[float, typer.Option(help="That the stated bounds hold.")] = 0.95,
    query: Query = None,
    print_groups: Annotated[
        bool,
        typer.Option("--print-groups", help="Print the group_by that publishes what it needs."),
    ] = False,
    dialect: Quoting = None,
    as_json: AsJson = False,
) -> None:
    """Learn a conjunction from statistical queries alone."""
    from panstream.tools.commands import learn_rule
    from panstream.tools.commands.inputs import load

    if print_groups == (file is not None):
        raise ConfigError("give either FILE or --print-groups")
    if file is None:
        learn_rule.print_groups(label, features or [])
        return
    learn_rule.learn(
        load(file, dialect),
        label,
        features or [],
        epsilon=epsilon,
        query=query,
        error=error,
        confidence=confidence,
        as_json=as_json,
    )


@app.command(rich_help_panel=_PANEL)
def anonymity(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="CSV, TSV, JSON Lines or Parquet; - is stdin.")
    ],
    quasi: Annotated[
        list[str], typer.Option(metavar="COLUMNS", help="What an outsider may know, with commas.")
    ],
    sensitive: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What they must not learn.")
    ] = None,
    categorical: Annotated[
        bool, typer.Option("--categorical", help="Its numbers are codes, not quantities.")
    ] = False,
    link: Annotated[
        str | None, typer.Option(metavar="OTHER", help="A table that an outsider could join.")
    ] = None,
    generalise: Annotated[
        int | None, typer.Option(metavar="K", help="Write a K-anonymous table to --output.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The CSV file to write.")
    ] = None,
    dialect: Quoting = None,
    decimal_mark: Mark = None,
    as_json: AsJson = False,
) -> None:
    """Measure what a de-identified table gives away. This is not differential privacy."""
    from panstream.tools.commands.anonymity import check_anonymity

    check_anonymity(
        file,
        quasi,
        sensitive,
        categorical=categorical,
        link=link,
        k=generalise,
        output=output,
        dialect=dialect,
        mark=decimal_mark,
        as_json=as_json,
    )

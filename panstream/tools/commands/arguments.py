"""The arguments and the steps of each offline tool. Each imports its work only when it runs."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from panstream.config.values import DecimalMark, Dialect
from panstream.errors import ConfigError

app = typer.Typer()

_PANEL = "Offline tools"

AsJson = Annotated[bool, Option("--json", help="Print JSON Lines even on a terminal.")]
Query = Annotated[
    str | None, Option(metavar="NAME", help="Which query, if the releases have several.")
]
Quoting = Annotated[Dialect | None, Option(help="How a CSV or TSV file quotes its cells.")]
Mark = Annotated[DecimalMark | None, Option(help="It settles numbers such as 1,250.")]


@app.command(rich_help_panel=_PANEL)
def learn_pbd(
    file: Annotated[
        str, Argument(metavar="FILE", help="A table of counts, or releases; - is stdin.")
    ],
    trials: Annotated[
        int | None, Option(help="The largest possible count. Do not take it from the data.")
    ] = None,
    epsilon: Annotated[float | None, Option(help="The most that one sample loses.")] = None,
    column: Annotated[
        str | None, Option(metavar="NAME", help="Which column, if there are several.")
    ] = None,
    dialect: Quoting = None,
    as_json: AsJson = False,
) -> None:
    """Learn a Poisson binomial distribution privately, or find unusual windows in releases."""
    from panstream.tools.commands import inputs, learn_pbd

    learn_pbd.learn(inputs.load(file, dialect), column, trials, epsilon, as_json)


@app.command(rich_help_panel=_PANEL)
def smooth(
    file: Annotated[
        str,
        Argument(
            metavar="FILE", help="Releases of events, or a matrix of groups by steps; - is stdin."
        ),
    ],
    noise_rate: Annotated[
        list[float] | None,
        Option(help="A matrix's noise has P(z) ~ exp(-rate |z|). Repeat for each layer."),
    ] = None,
    query: Query = None,
    rank: Annotated[int, Option(help="How many patterns the groups share.")] = 5,
    confidence: Annotated[float, Option(help="Of each credible interval.")] = 0.9,
    iterations: Annotated[
        int | None, Option(help="Of each chain. By default 300 to 1,500, by size.")
    ] = None,
    plot: Annotated[Path | None, Option(help="An HTML file to draw the result in.")] = None,
    dialect: Quoting = None,
    decimal_mark: Mark = None,
    as_json: AsJson = False,
) -> None:
    """Infer the true counts behind noisy ones, with credible intervals."""
    from panstream.tools.commands import inputs, smooth

    if plot:
        inputs.refuse_overwriting("--plot", plot, file)
        if not plot.parent.is_dir():
            raise ConfigError(f"--plot: there is no folder {plot.parent}")
    matrix = smooth.matrix_in(inputs.load(file, dialect, decimal_mark), noise_rate or [], query)
    smooth.print_posterior(matrix, rank, confidence, iterations, plot, as_json)


@app.command(rich_help_panel=_PANEL)
def learn_rule(
    label: Annotated[str, Option(metavar="ATTRIBUTE", help="What the rule predicts.")],
    file: Annotated[
        str | None,
        Argument(metavar="FILE", help="A table, or releases of named groups; - is stdin."),
    ] = None,
    features: Annotated[
        list[str] | None,
        Option(metavar="ATTRIBUTES", help="Yes-or-no columns, or NAME=VALUE, with commas."),
    ] = None,
    epsilon: Annotated[float | None, Option(help="The most that one row loses.")] = None,
    error: Annotated[float, Option(help="The share that the rule may get wrong.")] = 0.05,
    confidence: Annotated[float, Option(help="That the stated bounds hold.")] = 0.95,
    query: Query = None,
    print_groups: Annotated[
        bool, Option("--print-groups", help="Print the group_by that publishes what it needs.")
    ] = False,
    dialect: Quoting = None,
    as_json: AsJson = False,
) -> None:
    """Learn a conjunction from statistical queries alone."""
    from panstream.tools.commands import inputs, learn_rule

    if print_groups == (file is not None):
        raise ConfigError("give either FILE or --print-groups")
    names = inputs.names_in(features or [])
    if file is None:
        learn_rule.print_groups(label, names)
        return
    source = inputs.load(file, dialect)
    rule = learn_rule.learn(source, label, names, query, epsilon, error, confidence)
    learn_rule.print_rule(rule, error, as_json)


@app.command(rich_help_panel=_PANEL)
def anonymity(
    file: Annotated[
        str, Argument(metavar="FILE", help="CSV, TSV, JSON Lines or Parquet; - is stdin.")
    ],
    quasi: Annotated[
        list[str], Option(metavar="COLUMNS", help="What an outsider may know, with commas.")
    ],
    sensitive: Annotated[
        str | None, Option(metavar="COLUMN", help="What they must not learn.")
    ] = None,
    categorical: Annotated[
        bool, Option("--categorical", help="Its numbers are codes, not quantities.")
    ] = False,
    link: Annotated[
        str | None, Option(metavar="OTHER", help="A table that an outsider could join.")
    ] = None,
    generalise: Annotated[
        int | None, Option(metavar="K", help="Write a K-anonymous table to --output.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="The CSV file to write.")] = None,
    dialect: Quoting = None,
    decimal_mark: Mark = None,
    as_json: AsJson = False,
) -> None:
    """Measure what a de-identified table gives away. This is not differential privacy."""
    from panstream.tools.anonymity import anonymity, blur, read_columns
    from panstream.tools.commands.anonymity import print_measures, write_table
    from panstream.tools.commands.inputs import load, names_in, refuse_overwriting

    if (generalise is None) != (output is None):
        raise ConfigError("--generalise and --output go together")
    if generalise is not None and link:
        raise ConfigError("--link joins on equal values, so it would miss the generalised ranges")
    if output:
        refuse_overwriting("--output", output, file)
    table, quasi = read_columns(load(file, dialect, decimal_mark), names_in(quasi), sensitive)
    if generalise is not None and output:
        table = blur(table, quasi, generalise)
        write_table(table, output)
    other = load(link, dialect, decimal_mark) if link else None
    result = anonymity(table, quasi, sensitive, link=other, categorical=categorical)
    print_measures(result, table[sensitive] if sensitive and not categorical else None, as_json)

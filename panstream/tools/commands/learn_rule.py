"""`panstream learn-rule`."""

import math

import yaml
from rich.console import Console
from rich.text import Text

from panstream.errors import ConfigError, PanstreamError
from panstream.report.terminal import printable, wants_table
from panstream.tools.commands.inputs import names_in, note_spending, print_json, releases_in, say
from panstream.tools.queries.oracle import written
from panstream.tools.queries.releases import ReleaseOracle, group_by
from panstream.tools.queries.rules import Rule, learn_rule, questions, tolerance
from panstream.tools.queries.table import TableOracle, require_truth_values, rows_needed
from panstream.tools.tables.reading import File, holds_releases


def print_groups(label: str, features: list[str]) -> None:
    groups = group_by(list(questions(label, names_in(features)).values()))
    print(yaml.safe_dump({"group_by": groups}, sort_keys=False, default_flow_style=None), end="")


def learn(
    file: File,
    label: str,
    features: list[str],
    *,
    epsilon: float | None,
    query: str | None,
    error: float,
    confidence: float,
    as_json: bool,
) -> None:
    features = names_in(features)
    if holds_releases(file):
        if epsilon is not None:
            say("note: releases are private already, so --epsilon is not spent")
        oracle = ReleaseOracle(releases_in(file), query=query)
        if not (features := features or oracle.features(label)):
            raise PanstreamError(f"no group is named like '{label} & FEATURE'; see --print-groups")
        rule = learn_rule(oracle, label, features, error=error, confidence=confidence)
    else:
        rule = _from_table(file, label, features, epsilon, error, confidence)

    if wants_table(as_json=as_json):
        Console().print(*_lines(rule), sep="\n")
    else:
        print_json([rule])
    if rule.missed_at_most + (rule.wrongly_accepted_at_most or 0) > error:
        say(
            f"warning: the error may be above {error:g}: either there is too little data, "
            "or the label is not a conjunction of these features"
        )


def _from_table(
    file: File,
    label: str,
    features: list[str],
    epsilon: float | None,
    error: float,
    confidence: float,
) -> Rule:
    if epsilon is None or not features:
        raise ConfigError("a table needs --features and --epsilon")
    queries = len(questions(label, features)) + 1
    needed = rows_needed(
        queries=queries,
        tolerance=tolerance(features, error),
        epsilon=epsilon,
        confidence=confidence,
    )
    require_truth_values(file, [label, *features])
    oracle = TableOracle(file, epsilon=epsilon, queries=queries)
    rule = learn_rule(oracle, label, features, error=error, confidence=confidence)
    say(f"note: {needed:,} rows promise an error of {error:g} at most; there are {oracle.rows:,}")
    note_spending(epsilon, "row")
    return rule


def _lines(rule: Rule) -> list[Text]:
    when = "never" if rule.conditions is None else written(rule.conditions) or "always"
    accepted = rule.wrongly_accepted_at_most
    return [
        Text(printable(f"{rule.label}: {when}"), "bold"),
        Text(f"With {100 * rule.confidence:g}% confidence, of the whole population:"),
        Text(f"  at most {_percent(rule.missed_at_most)} have the label and fail the rule"),
        Text(
            "  none meet it without the label if that is a conjunction, which was not checked"
            if accepted is None
            else f"  at most {_percent(accepted)} meet the rule without the label"
        ),
    ]


def _percent(bound: float) -> str:
    return f"{math.ceil(bound * 10_000) / 100:g}%"

"""`panstream anonymity`."""

import csv
import re
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.table import Table as Rows
from rich.text import Text

from panstream.config.values import DecimalMark, Dialect
from panstream.errors import ConfigError
from panstream.report.terminal import printable, wants_table
from panstream.tools.anonymity.measures import Anonymity, checked_names, measure, read_columns
from panstream.tools.anonymity.mondrian import blur, cells_of
from panstream.tools.commands.inputs import load, names_in, print_json, refuse_overwriting, say
from panstream.tools.tables.reading import Table

_FORMULA = re.compile(r"[=@]|[+-](?![\d.,]*([eE][-+]?\d+)?$)")
_NUMBER = re.compile(r"[-+$]?[\d.,]+")
_NOT_PRIVATE = (
    "note: none of these measures is differential privacy. They assume that an attacker knows "
    "only the quasi-identifiers, and they are exact, so keep them as private as the table"
)


def check_anonymity(
    name: str,
    quasi: list[str],
    sensitive: str | None,
    *,
    categorical: bool,
    link: str | None,
    k: int | None,
    output: Path | None,
    dialect: Dialect | None,
    mark: DecimalMark | None,
    as_json: bool,
) -> None:
    if (k is None) != (output is None):
        raise ConfigError("--generalise and --output go together")
    if k is not None and link:
        raise ConfigError("--link joins on equal values, so it would miss the generalised ranges")
    if output:
        refuse_overwriting("--output", output, [name])
    quasi = checked_names(names_in(quasi), sensitive)
    table = read_columns(load(name, dialect, mark), quasi, sensitive)
    if k is not None and output:
        table = blur(table, quasi, k)
        _write(table, output)
        say(f"wrote {output}, with the named columns only; the measures are of that table")
    other = load(link, dialect, mark) if link else None
    result = measure(table, quasi, sensitive, link=other, categorical=categorical)
    if wants_table(as_json=as_json):
        Console().print(_rows(result))
    else:
        print_json([result])
    if sensitive and result.emd_over == "categories" and not categorical:
        texts = table[sensitive].texts
        if 2 * sum(map(bool, map(_NUMBER.fullmatch, texts))) > len(texts):
            say(f"warning: not every cell of {sensitive!r} is a number, so emd is over categories")
    if result.link and not result.link.matched:
        say("warning: no row joins; if the two tables spell values differently, that is no safety")
    say(_NOT_PRIVATE)


def _write(table: Table, path: Path) -> None:
    cells = cells_of(
        {name: replace(item, texts=list(map(_inert, item.texts))) for name, item in table.items()}
    )
    # The decimal commas of a file with semicolons would be misread among commas.
    semicolons = any(item.decimal_mark == "," for item in table.values())
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=";" if semicolons else ",")
        writer.writerow(map(_inert, cells))
        writer.writerows(zip(*cells.values(), strict=True))


def _inert(text: str) -> str:
    """A spreadsheet must not take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def _rows(result: Anonymity) -> Rows:
    rows = Rows(box=None, show_header=False, pad_edge=False)
    rows.add_column(no_wrap=True)
    rows.add_column(justify="right", style="bold", no_wrap=True)
    rows.add_row("rows", f"{result.rows:,}", f"in {result.groups:,} groups that look alike")
    rows.add_row("unique", f"{100 * result.unique_share:.3g}%", "of rows are alone in their group")
    rows.add_row("k", f"{result.k:,}", "rows in the smallest group")
    if result.l is not None:
        rows.add_row("l", f"{result.l:,}", f"no sensitive value fills over 1/{result.l} of a group")
        rows.add_row(
            "emd",
            f"{result.emd:,.6g}",
            f"from the farthest group to the whole table, over {result.emd_over}; "
            f"normalised {result.emd_normalised:.3g}",
        )
    if link := result.link:
        columns = Text(printable(f"rows join on {', '.join(link.columns)}"))
        rows.add_row("matched", f"{link.matched:,}", columns)
        rows.add_row("re-identified", f"{link.reidentified:,}", "rows join one to one")
        if link.disclosed is not None:
            rows.add_row("disclosed", f"{link.disclosed:,}", "rows give their sensitive value away")
    return rows

"""What to tell the user about rejected records, without showing one."""

from collections.abc import Mapping

from panstream.config.paths import forks
from panstream.windows.batch import Reason, Tally

ADVICE = {
    Reason.TOMBSTONE: "their value is null; check kafka.topics",
    Reason.EMPTY: "their value, or their list of events, is empty; check kafka.topics",
    Reason.TOO_LARGE: "they are over events.max_record_size, or wrap too many events",
    Reason.MALFORMED: "they are not in the expected format, or not rows of the header; "
    "check events.format, and with Avro from a schema file, events.framed",
    Reason.NO_USER: "check events.user, and events.batch if a record wraps several events",
    Reason.BAD_TIME: "check events.time, and give events.time_format (such as '%d/%m/%Y') "
    "for anything but ISO 8601 and epoch times. A unit there that puts them in 1970 is too small, "
    "as ms is for seconds: leave it out",
    Reason.FUTURE: "check the producers' clocks, events.timezone and events.time_format",
    Reason.LATE: "their window had closed; check grace and kafka.idle_after, "
    "or use replay for history",
    Reason.UNKNOWN_SCHEMA: "the registry has no schema of their id; check events.registry.url",
    Reason.MISPLACED: "they are not in the partition of their user id; use `scale: single`, "
    "or re-key the topic by user id",
    Reason.ROUNDED_ID: "their id is like 1.23457E+16: a spreadsheet or a float has rounded it, so "
    "that many users share it; export the ids again as text",
}
FILE_ADVICE = ADVICE | {
    Reason.EMPTY: "their list of events is empty; check events.batch",
    Reason.TOO_LARGE: f"{ADVICE[Reason.TOO_LARGE]}; if one object holds all the events, list them "
    "with `jq -c '.FIELD[]'`",
    Reason.MALFORMED: "they are not JSON objects, or not rows of the header; check events.dialect, "
    "and that the file is not in an unknown compression",
}
WHOLE_FLOATS = (
    "some ids are like 101.0, as pandas writes whole numbers in a column with a gap, and that is "
    "not the user 101; set events.id_spelling: loose to make them one"
)
IN_1970 = "some times fall in 1970; check that events.time_format has the right unit"
_WORRYING_SHARE = 0.5


def summary(tally: Tally) -> str:
    reasons = ", ".join(f"{why.label} {count:,}" for why, count in tally.rejected.most_common())
    text = f"read {tally.records:,} records, rejected {tally.rejected.total():,}"
    return f"{text} ({reasons})" if reasons else text


def warning(tally: Tally, advice: Mapping[Reason, str] = ADVICE) -> str | None:
    """A warning, if so much is rejected that a setting is probably wrong."""
    if tally.rejected.total() <= _WORRYING_SHARE * tally.records:
        return None
    reason, count = tally.rejected.most_common(1)[0]
    return (
        f"{count:,} of {tally.records:,} records were rejected as {reason.label}: {advice[reason]}"
    )


def about_lists(path: str) -> str:
    """The end of a sentence about a path that finds nothing, which a list in it may explain."""
    return ", and put `.*` after the name of any list in it" * ("." in path and not forks(path))


def quoting(name: str, line: int, setting: str) -> str:
    return (
        f"{name}: line {line:,}: a quotation mark is out of place. Set {setting} to backslash if "
        'the file has \\" as Spark writes it, or to unquoted if it quotes nothing'
    )


def numbers(mark: str, setting: str) -> str:
    thousands = "1.250" if mark == "," else "1,250"
    return (
        f"the decimal mark is taken to be {mark!r}, so a number such as {thousands} is read as "
        f"1250; set {setting} to '.' or ',' to say which it is"
    )

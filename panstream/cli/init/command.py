"""Looks at the sample, writes the config, and says what to do next."""

import shlex
import sys
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from panstream.cli.init.config_text import Findings, config_text
from panstream.cli.init.fields import HEADER_NAMES, FieldFinder
from panstream.cli.init.keeper_steps import TOKEN_FILE, keeper_steps
from panstream.cli.init.samples import FileSample, Sample, TopicSample
from panstream.cli.init.sizes import SAMPLE_EPSILON, SampleCounts, noisy_sizes, survey
from panstream.cli.output import STDOUT, write
from panstream.config.events import EventsConfig
from panstream.config.kafka import KafkaConfig
from panstream.config.keeper import KeeperConfig
from panstream.config.loading.problems import problems
from panstream.config.section import Section
from panstream.config.values import Dialect
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.errors import ConfigError, PanstreamError
from panstream.input import advice
from panstream.input.columns import BatchBuilder
from panstream.windows.batch import Needs

Kind = TypeVar("Kind", bound=Section)

_NOTABLE_SHARE = 0.01
_OPTIONS = {
    "bootstrap_servers": "--kafka",
    "topics": "--topic",
    "time_format": "--time-format",
    "url": "--keeper",
}


class Given(NamedTuple):
    """The settings that the user gave, which need not be looked for."""

    user: str | None
    time: str | None
    time_format: str | None
    dialect: Dialect | None
    keeper_url: str | None = None


def write_config(
    file: str | None,
    brokers: str | None,
    topic: str | None,
    given: Given,
    output: Path,
    entropy: Entropy = SYSTEM_ENTROPY,
) -> None:
    if bool(file) == bool(brokers) or bool(brokers) != bool(topic):
        raise ConfigError("give either a SAMPLE file, or both --kafka and --topic")
    if output != STDOUT and output.is_file():
        raise ConfigError(f"--output: {output} exists; remove it, or give another name")
    keeper = None
    if given.keeper_url is not None:
        keeper = _section(KeeperConfig, url=given.keeper_url, token_file=TOKEN_FILE)
    if file:
        kafka = None
        sample: Sample = FileSample(file, given.dialect)
    else:
        kafka = _section(KafkaConfig, bootstrap_servers=brokers, topics=topic, group_id="panstream")
        sample = TopicSample(kafka)
    fields = FieldFinder(sample.records([given.user] if given.user else HEADER_NAMES))
    if not fields.events:
        hint = "; if they are Avro or Protobuf, save some as JSON, and give that file" * bool(kafka)
        raise PanstreamError(f"{sample.name}: there are no records of JSON or of a table{hint}")
    events, seen = _best(sample, _candidates(sample, fields, given, dated=bool(kafka)))
    if seen.tally.records == seen.tally.rejected.total():
        raise PanstreamError(f"{sample.name}: {_places(events)}, but {_rejections(seen)}")
    producer = fields.producer.name if fields.producer else None
    sizes = noisy_sizes(seen, entropy)
    found = Findings(kafka, events, producer, fields.grouping(), sizes, keeper)
    write(output, config_text(found).encode())
    _advise(found, seen, file, output)


def _candidates(
    sample: Sample, fields: FieldFinder, given: Given, *, dated: bool
) -> list[EventsConfig]:
    """One config for each way to read the dates. `dated` records have a time from Kafka."""
    if not (users := [given.user] if given.user else fields.users()):
        raise PanstreamError(f"{sample.name}: no field is named like a user id; give --user FIELD")

    def settings(**time: str | None) -> EventsConfig:
        return _section(EventsConfig, user=users, batch=fields.batch, dialect=given.dialect, **time)

    paths = [given.time] if given.time else fields.times()
    for path in paths:
        if formats := [given.time_format] if given.time_format else fields.time_formats(path):
            return [settings(time=path, time_format=pattern) for pattern in formats]
    if given.time or (paths and not dated):
        raise PanstreamError(
            f"{sample.name}: {paths[0]!r} holds no times that can be read; give --time FIELD, "
            "or --time-format with a pattern such as '%d/%m/%Y %H:%M'"
        )
    return [settings()]


def _best(sample: Sample, candidates: list[EventsConfig]) -> tuple[EventsConfig, SampleCounts]:
    """The candidate that rejects the fewest records, since later dates show how to read 01/02.

    Only rejections decide, so trying several spends nothing.
    """
    tries = [(item, survey(sample.batches(BatchBuilder(item, Needs())))) for item in candidates]
    fewest = min(seen.tally.rejected.total() for _, seen in tries)
    best = [(events, seen) for events, seen in tries if seen.tally.rejected.total() == fewest]
    if len(best) > 1:
        options = " or ".join(repr(events.time_format) for events, _ in best)
        raise PanstreamError(
            f"{sample.name}: the dates in {best[0][0].time!r} can be read in more than one way; "
            f"give --time-format {options}"
        )
    return best[0]


def _section(kind: type[Kind], **settings: object) -> Kind:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        (name, *_), reason = next(problems(error))
        raise ConfigError(f"{_OPTIONS.get(str(name), f'--{name}')}: {reason}") from None


def _places(events: EventsConfig) -> str:
    time = f", and the time in {events.time}" if events.time else ""
    return f"the user is in {' or '.join(events.user)}{time}"


def _rejections(seen: SampleCounts) -> str:
    reason = seen.tally.rejected.most_common(1)[0][0]
    share = seen.tally.rejected.total() / seen.tally.records
    return f"{share:.0%} of records are rejected, most as {reason.label}: {advice.ADVICE[reason]}"


def _advise(found: Findings, seen: SampleCounts, file: str | None, output: Path) -> None:
    events = found.events
    config = "CONFIG" if output == STDOUT else shlex.quote(str(output))
    lines = [
        _places(events),
        f"{config} counts {', '.join(found.queries.values())} users, on one yearly budget",
        f"note: the counts of users behind its sizes and queries have noise. That cost each id "
        f"epsilon {float(SAMPLE_EPSILON)} outside the ledger, and each run of init costs it again",
        "note: not private are the choice of fields and formats, the span of the sample's times, "
        "and the share of rejected records. The config holds names of fields, and no value",
    ]
    if seen.tally.rejected.total() >= _NOTABLE_SHARE * seen.tally.records:
        lines.append(f"warning: {_rejections(seen)}")
    if found.sizes["1mo"].users < found.fewest_users["1mo"]:
        lines.append("warning: with so few users, even a month's count will be mostly noise")
    if found.keeper:
        lines += keeper_steps(found.keeper, output.parent)
    if not file:
        lines.append(f"next: panstream plan {config}, and then panstream run {config}")
    elif events.time:
        backfill = f"panstream backfill {config} {shlex.quote(file)}"
        lines.append(f"next: panstream plan {config}, and then {backfill}")
    else:
        lines.append("warning: no field is named like a time, so the sizes are guesses; see --time")
    print(*lines, sep="\n", file=sys.stderr)

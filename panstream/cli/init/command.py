"""Looks at the sample, writes the config, and says what to do next."""

import functools
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from panstream.cli.init.config_text import Findings, config_text
from panstream.cli.init.fields import Fields
from panstream.cli.init.keeper_steps import TOKEN_FILE, keeper_steps
from panstream.cli.init.offers import find_offers
from panstream.cli.init.samples import FileSample, Sample, TopicSample
from panstream.cli.init.sizes import SAMPLE_EPSILON, SampleCounts, noisy_sizes, survey
from panstream.cli.init.times import is_named_a_time, names_no_zone, possible_times, time_formats
from panstream.cli.init.users import HEADER_NAMES, Id, possible_ids, producer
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
from panstream.windows.batch import Needs, Reason

Kind = TypeVar("Kind", bound=Section)
Survey = Callable[[EventsConfig], SampleCounts]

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
    fields = Fields(sample.records([given.user] if given.user else HEADER_NAMES))
    if not fields.events:
        hint = "; if they are Avro or Protobuf, save some as JSON, and give that file" * bool(kafka)
        raise PanstreamError(f"{sample.name}: there are no records of JSON or of a table{hint}")
    ids: list[Id] = [(given.user,)] if given.user else possible_ids(fields)
    if not ids:
        raise PanstreamError(f"{sample.name}: no field is named like a user id; give --user FIELD")

    # Only rejections decide between configs, so trying several spends nothing.
    @functools.cache
    def tried(events: EventsConfig) -> SampleCounts:
        return survey(sample.batches(BatchBuilder(events, Needs())))

    dated = bool(kafka)
    by_id = {id_: _candidates(sample, fields, id_, given, dated=dated) for id_ in ids}
    user = _fullest([candidates[0] for candidates in by_id.values()], tried)
    events = _best(sample, by_id[user], tried)
    seen = tried(events)
    if seen.tally.records == seen.tally.rejected.total():
        raise PanstreamError(f"{sample.name}: {_places(events)}, but {_rejections(seen)}")
    if names_no_zone(fields, events):
        events = events.model_copy(update={"timezone": "UTC"})
    maker, offers = producer(fields), find_offers(fields, _users(fields, user))
    found = Findings(
        kafka, events, maker and maker.name, offers, noisy_sizes(seen, entropy), keeper
    )
    write(output, config_text(found).encode())
    _advise(found, seen, ids, file, output)


def _users(fields: Fields, id_: Id) -> dict[int, Any]:
    return {event: value for path in id_ for event, value in fields.spelled_anyhow(path).items()}


def _candidates(
    sample: Sample, fields: Fields, user: Id, given: Given, *, dated: bool
) -> list[EventsConfig]:
    """One config for each way to read the dates. `dated` records have a time from Kafka."""

    def settings(**time: str | None) -> EventsConfig:
        return _section(EventsConfig, user=user, batch=fields.batch, dialect=given.dialect, **time)

    paths = (
        [given.time] if given.time else possible_times(fields, _users(fields, user), dated=dated)
    )
    pattern = settings(time_format=given.time_format).time_format
    for path in paths:
        if given.time and pattern:
            return [settings(time=path, time_format=pattern)]
        if formats := time_formats(fields, path, pattern):
            return [settings(time=path, time_format=item) for item in formats]
    unread = given.time or (not dated and next(filter(is_named_a_time, paths), None))
    if unread:
        raise PanstreamError(
            f"{sample.name}: {unread!r} holds no times that can be read; give --time FIELD, "
            "or --time-format with a pattern such as '%d/%m/%Y %H:%M'"
        )
    return [settings()]


def _fullest(configs: list[EventsConfig], tried: Survey) -> Id:
    """The first id that nearly every event has, or else the one that the most have."""
    whole = (events for events in configs if _share_without_user(tried(events)) < _NOTABLE_SHARE)
    return (next(whole, None) or min(configs, key=lambda c: _share_without_user(tried(c)))).user


def _share_without_user(seen: SampleCounts) -> float:
    return seen.tally.rejected[Reason.NO_USER] / (seen.tally.records or 1)


def _best(sample: Sample, candidates: list[EventsConfig], tried: Survey) -> EventsConfig:
    """The candidate that rejects the fewest records, since later dates show how to read 01/02."""
    rejected = {events: tried(events).tally.rejected.total() for events in candidates}
    best = [events for events in candidates if rejected[events] == min(rejected.values())]
    if len(best) > 1:
        options = " or ".join(repr(events.time_format) for events in best)
        raise PanstreamError(
            f"{sample.name}: the dates in {best[0].time!r} can be read in more than one way; "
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


def _about_the_id(user: Id, ids: list[Id], seen: SampleCounts) -> Iterator[str]:
    """Say what the chosen id leaves out, and what another would cost."""
    others = [id_[0] for id_ in ids if id_ != user]
    if (share := _share_without_user(seen)) >= _NOTABLE_SHARE:
        yield f"warning: {share:.0%} of records have no {user[0]}, and are left out of every count"
        if others:
            yield (
                f"note: no id is on every event. Adding {others[0]} to events.user would count "
                "more records, but a person who appears under both ids would count twice, and "
                "lose privacy twice"
            )
    elif user != ids[0]:
        yield (
            f"note: every event has {user[0]}, and not every event has {others[0]}. A person with "
            f"several values of {user[0]}, as on two devices, counts and loses privacy once for "
            f"each. To count only the events with {others[0]}, give --user {shlex.quote(others[0])}"
        )


def _advise(
    found: Findings, seen: SampleCounts, ids: list[Id], file: str | None, output: Path
) -> None:
    events = found.events
    config = "CONFIG" if output == STDOUT else shlex.quote(str(output))
    lines = [
        _places(events),
        *_about_the_id(events.user, ids, seen),
        f"{config} counts {', '.join(found.queries.values())} users, on one yearly budget",
        f"note: the counts of users behind its sizes and queries have noise. That cost each id "
        f"epsilon {float(SAMPLE_EPSILON)} outside the ledger, and each run of init costs it again",
        "note: not private are the choice of fields and formats, the span of the sample's times, "
        "and the share of rejected records. The config holds names of fields, and no value",
    ]
    unexplained = seen.tally.rejected.total() - seen.tally.rejected[Reason.NO_USER]
    if unexplained >= _NOTABLE_SHARE * seen.tally.records:
        lines.append(f"warning: {_rejections(seen)}")
    if "timezone" in events.model_fields_set:
        lines.append("note: the times name no zone, so they are read as UTC; see events.timezone")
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
        lines.append("warning: no event's time was found, so the sizes are guesses; see --time")
    print(*lines, sep="\n", file=sys.stderr)

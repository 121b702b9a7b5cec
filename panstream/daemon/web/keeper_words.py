"""The keeper on the health view: its facts, and what is wrong with it."""

from collections.abc import Iterator

from panstream.config.keeper import KeeperConfig
from panstream.daemon.status import KeeperStatus
from panstream.report import words

_REFUSAL_WARNING_SECONDS = 86_400
# A reading takes a moment. A wait is worth naming as a cause once it has lasted this long.
_NOTABLE_SECONDS = 5


def keeper_facts(config: KeeperConfig, keeper: KeeperStatus, now: float) -> dict[str, str]:
    facts = {"Address": config.url, "Contact": _contact(keeper, now)}
    if keeper.reached is not None:
        since = keeper.waiting_since
        facts["Waiting for it"] = (
            f"since {words.moment(since)} ({_length(now - since)})" if since else "no"
        )
    if keeper.reached_at and keeper.reached is not None:
        facts["Open windows that it has no key for"] = f"{keeper.unknown or 'none'}"
    facts["Refusals"] = f"{keeper.refusals:,}" if keeper.refusals else "none"
    facts["Pads"] = f"every {words.exact_duration(config.pad_every_ms)}"
    if keeper.same_machine or config.is_on_loopback:
        facts["Machine"] = "this one, so one copy of it holds both the daemon and the keeper"
    elif keeper.reached_at:
        facts["Machine"] = "not this one, as far as the daemon can tell"
    return facts


def is_waiting(keeper: KeeperStatus, now: float) -> bool:
    return now - (keeper.waiting_since or now) >= _NOTABLE_SECONDS


def waiting_in_words(keeper: KeeperStatus, problem: str, now: float) -> str:
    return (
        f"It has waited {_length(now - (keeper.waiting_since or now))} for the keeper, and reads "
        f"nothing meanwhile: {problem}. Records are only delayed, for as long as Kafka keeps them."
    )


def keeper_worries(keeper: KeeperStatus, now: float) -> Iterator[str]:
    if keeper.reached is False and not keeper.waiting_since:
        yield (
            f"The keeper does not answer: {keeper.error}. Reading goes on until a window has to "
            "be opened or read, and then waits."
        )
    if keeper.reached is not None and keeper.unknown:
        yield (
            f"The keeper has no key for {words.counted(keeper.unknown, 'open window')}, whose "
            "figures will be lost. Check that it is the same keeper, with the same folder."
        )
    if (refusal := keeper.last_refusal) and now - refusal.at < _REFUSAL_WARNING_SECONDS:
        yield (
            f"The keeper has refused {words.counted(keeper.refusals, 'request')}, which loses "
            f"figures. The last was at {words.moment(refusal.at)}: {refusal.reasons[0]}."
        )


def _contact(keeper: KeeperStatus, now: float) -> str:
    if keeper.reached is None:
        return "none: only a process that is reading makes contact"
    ago = keeper.reached_at and f"{_length(now - keeper.reached_at)} ago"
    if keeper.reached:
        return f"answered {ago}, as version {keeper.version}"
    return f"no answer; the last was {ago}" if ago else "no answer yet"


def _length(seconds: float) -> str:
    return words.duration(1000 * max(seconds, 0))

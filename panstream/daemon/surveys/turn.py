"""Owns the order of a survey: its charge, a checkpoint, its process, its result, a checkpoint."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from panstream.clock import to_text
from panstream.daemon.context import Context
from panstream.daemon.status import Refusal
from panstream.daemon.surveys.process import MOST_SECONDS
from panstream.daemon.surveys.rereading import Job, Outcome
from panstream.report.words import counted
from panstream.windows.lists.surveyor import Begun
from panstream.windows.streams import Streams

log = logging.getLogger(__name__)

# Other workers wait this long for the result, which allows for the checkpoint before it.
_PATIENCE_MS = 1000 * (MOST_SECONDS + 2)


async def survey(
    context: Context,
    streams: Streams,
    commit: Callable[[], Awaitable[bool]],
    pause: Callable[[], Awaitable[None]],
) -> None:
    """Runs the surveys that windows wait for, or pauses once while another worker does.

    `commit` makes a checkpoint and says whether it is complete.
    """
    begun: list[Begun] = []
    for stream in streams.shards.values():
        surveyor = stream.engine.opener.surveyor
        begun = await context.thread.run(surveyor.begin, context.clock.now_ms(), _PATIENCE_MS)
        context.status.survey_failures += bool(surveyor.abandoned)
        while surveyor.abandoned:
            _note_failure(context, *surveyor.abandoned.pop(), "the daemon that ran it stopped")
        if begun:
            break
    else:
        if streams.awaits_survey:
            await pause()
        return
    positions = {part: progress.offset for part, progress in streams.progress.items()}
    job = Job(context.config, [item.survey for item in begun], positions)
    outcome = Outcome.failure(job, "its charge could not be checkpointed")
    if await commit():
        task = asyncio.ensure_future(context.survey(job))
        try:
            while not task.done():
                await pause()
        finally:
            task.cancel()
        outcome = task.result()
    await context.thread.run(surveyor.finish, begun, outcome.votes)
    is_saved = await commit()
    context.status.survey_failures += bool(outcome.problem)
    for (item, start_ms), votes in zip(begun, outcome.votes, strict=True):
        if outcome.problem:
            _note_failure(context, item.query, start_ms, outcome.problem)
        elif is_saved:
            context.status.failed_surveys.pop(item.query, None)
            found, events = counted(len(votes), "value"), counted(outcome.events, "event")
            log.info("%s found %s in %s", _subject(item.query, start_ms), found, events)


def _subject(query: str, start_ms: int) -> str:
    return f"query {query!r}: the survey for its window from {to_text(start_ms)}"


def _note_failure(context: Context, query: str, start_ms: int, cause: str) -> None:
    context.status.failed_surveys[query] = Refusal([cause], context.clock.now_seconds())
    log.warning("%s failed, so the known values stay: %s", _subject(query, start_ms), cause)

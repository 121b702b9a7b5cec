"""Carries measurements to the sinks: estimate, checkpoint, and only then publish."""

import asyncio
import contextlib
import itertools
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass

from panstream.config.model import Config
from panstream.config.sinks import SinkConfig
from panstream.core.plan import Measurement
from panstream.daemon.context import Context
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.publish.latest import Exposed, Latest
from panstream.daemon.publish.sinks import Sink, make_sink, sink_name
from panstream.daemon.status import Sending, Status
from panstream.questions.releasing.releaser import Draft, complete, reading_of
from panstream.release import Release
from panstream.state.snapshot import Outbox, Unsent

log = logging.getLogger(__name__)

# Past these, reading pauses: the records wait in Kafka, and memory stays bounded.
_MOST_UNESTIMATED = 100
_MOST_UNSENT = 10_000
# While more are being estimated, finished releases wait this long to share a checkpoint.
_GATHER_SECONDS = 10
_LONGEST_RETRY_SECONDS = 30


@dataclass
class Outgoing:
    line: str
    delivered_to: set[str]


class Delivery:
    """Feeds one sink from a task of its own, so that a failing sink holds up no other."""

    def __init__(self, name: str, sink: Sink, status: Status) -> None:
        self._name, self.sink, self._status = name, sink, status
        self._waiting: deque[Outgoing] = deque()
        self._arrived = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def post(self, outgoing: Outgoing) -> None:
        if self._name not in outgoing.delivered_to:
            self._waiting.append(outgoing)
            self._arrived.set()

    async def close(self) -> None:
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)
        await self.sink.close()

    async def _run(self) -> None:
        while True:
            await self._arrived.wait()
            while self._waiting:
                now = self._status.clock.now_seconds()
                sending = self._status.sending[self._name] = Sending(now)
                try:
                    await self._send_with_retries(self._waiting[0].line, sending)
                finally:
                    self._status.sending.pop(self._name, None)
                self._waiting.popleft().delivered_to.add(self._name)
            self._arrived.clear()

    async def _send_with_retries(self, line: str, sending: Sending) -> None:
        name, retry_seconds = self._name, 1
        while True:
            sink = self.sink
            try:
                return await sink.send(line)
            except (OSError, KafkaUnavailableError) as error:
                self._status.sink_failures[name] += 1
                sending.error = str(error)
                log.warning(
                    "sink %s: %s; retrying in %d s",
                    *(name, error, retry_seconds),
                    extra={"sink": name},
                )
            await sink.close()
            await asyncio.sleep(retry_seconds)
            retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)


class Publisher:
    def __init__(self, context: Context, outbox: Outbox, latest: Latest) -> None:
        self._context, self._clock = context, context.clock
        self._latest = latest
        self._saved_latest = outbox.latest
        self._measurements = deque(outbox.measurements)
        self._submitted = asyncio.Event()
        self._figures = outbox.figures
        # Releases are cleared once a checkpoint holds them and Kafka holds that one's receipt.
        self._uncleared = deque(
            Outgoing(item.line, set(item.delivered_to)) for item in outbox.unsent
        )
        self._uncleared_since = self._clock.monotonic()
        self._cleared: deque[Outgoing] = deque()
        self._deliveries: dict[str, Delivery] = {}
        self._sinks: dict[str, SinkConfig] = {}
        self._estimator: asyncio.Task[None] | None = None

    def submit(self, measurements: Iterable[Measurement]) -> None:
        self._measurements.extend(measurements)
        self._submitted.set()

    def outbox(self) -> Outbox:
        self._forget_delivered()
        items = [*self._cleared, *self._uncleared]
        return Outbox(
            tuple(self._measurements),
            tuple(Unsent(item.line, tuple(sorted(item.delivered_to))) for item in items),
            self._latest.lines(),
            self._figures,
        )

    async def clear(self, saved: Outbox) -> None:
        """Lets the releases of an outbox go out, once it is safely checkpointed."""
        lines = {item.line for item in saved.unsent}
        items = [outgoing for outgoing in self._uncleared if outgoing.line in lines]
        if not items:
            return
        self._expose(await asyncio.to_thread(self._record, [outgoing.line for outgoing in items]))
        for outgoing in items:
            self._cleared.append(self._uncleared.popleft())
            for delivery in self._deliveries.values():
                delivery.post(outgoing)
        self._uncleared_since = self._clock.monotonic()

    @property
    def awaits_checkpoint(self) -> bool:
        gathered = self._clock.monotonic() - self._uncleared_since >= _GATHER_SECONDS
        return bool(self._uncleared) and (gathered or not self._measurements)

    @property
    def estimating(self) -> bool:
        return bool(self._measurements)

    @property
    def unsent(self) -> int:
        self._forget_delivered()
        return len(self._measurements) + len(self._uncleared) + len(self._cleared)

    @property
    def backlog(self) -> dict[str, int]:
        return {name: delivery.backlog for name, delivery in self._deliveries.items()}

    @property
    def full(self) -> bool:
        """Whether reading must pause. A release's groups count as one while they are estimated."""
        waiting = {(item.plan.query, item.as_of_ms) for item in self._measurements}
        return len(waiting) >= _MOST_UNESTIMATED or self.unsent >= _MOST_UNSENT

    def raise_failure(self) -> None:
        for task in [self._estimator, *(item.task for item in self._deliveries.values())]:
            if task and task.done():
                task.result()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._expose(await asyncio.to_thread(_exposed, self._saved_latest))
        self._saved_latest = ()
        self._estimator = asyncio.create_task(self._estimate())
        try:
            await self.follow_config()
            yield
        finally:
            self._estimator.cancel()
            await asyncio.gather(self._estimator, return_exceptions=True)
            await asyncio.gather(*(item.close() for item in self._deliveries.values()))

    async def follow_config(self) -> None:
        """Opens and closes sinks to match the config. A new one gets what is still unsent."""
        self._latest.keep_only(self._context.config)
        self._forget_delivered()
        context = self._context
        sinks = {sink_name(sink): sink for sink in context.config.sinks}
        for name in self._deliveries.keys() & sinks.keys():
            if sinks[name] != self._sinks[name]:  # as with a new password
                sink = make_sink(sinks[name], context.config.kafka, as_json=context.as_json)
                self._deliveries[name].sink = sink
        self._sinks = sinks
        for name in sinks.keys() - self._deliveries.keys():
            sink = make_sink(sinks[name], context.config.kafka, as_json=context.as_json)
            self._deliveries[name] = Delivery(name, sink, context.status)
            for outgoing in self._cleared:
                self._deliveries[name].post(outgoing)
        removed = {name: self._deliveries.pop(name) for name in self._deliveries.keys() - sinks}
        await asyncio.gather(*(delivery.close() for delivery in removed.values()))
        context.status.name_sinks(sinks)
        for name, delivery in removed.items():
            if delivery.backlog:
                log.warning("sink %s was removed with %d releases unsent", name, delivery.backlog)

    def _forget_delivered(self) -> None:
        while self._cleared and self._cleared[0].delivered_to >= self._deliveries.keys():
            self._cleared.popleft()

    def _record(self, lines: Sequence[str]) -> list[Exposed]:
        items = _exposed(lines)
        self._context.history.add(zip((item.release for item in items), lines, strict=True))
        _warn_of_missing_amounts(self._context.config, [item.release for item in items])
        return items

    def _expose(self, items: Iterable[Exposed]) -> None:
        for item in items:
            self._latest.note(item)

    async def _estimate(self) -> None:
        while True:
            if not self._measurements:
                self._submitted.clear()
                await self._submitted.wait()
                continue
            _, first = next(itertools.groupby(self._measurements, reading_of))
            groups = [await asyncio.to_thread(Draft.of, item) for item in list(first)]
            # A checkpoint may be writing the old figures, and must see all of this step or none.
            self._figures = self._figures.copy()
            releases = complete(groups, self._context.config, self._figures)
            for _ in groups:
                self._measurements.popleft()
            if not self._uncleared:
                self._uncleared_since = self._clock.monotonic()
            self._uncleared.extend(Outgoing(release.to_json(), set()) for release in releases)


def _warn_of_missing_amounts(config: Config, releases: Sequence[Release]) -> None:
    """Names the field. It rests on releases that are about to go out, and so shows nothing new."""
    flagged = {item.query for item in releases if item.final and "no_amounts" in item.flags}
    for query in config.queries:
        if query.name in flagged and query.amount:
            log.warning(
                "a release is flagged no_amounts: check the field %s with `check --sample`",
                " or ".join(map(repr, query.amount.field)),
                extra={"query": query.name},
            )


def _exposed(lines: Iterable[str]) -> list[Exposed]:
    return [Exposed.of(Release.from_json(line)) for line in lines]

"""Carries measurements to the sinks: estimate, checkpoint, and only then publish."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence

from panstream.config.sinks import SinkConfig
from panstream.core.plan import Measurement
from panstream.daemon.context import Context
from panstream.daemon.publish.delivery import Delivery, Outgoing
from panstream.daemon.publish.latest import Exposed, Latest
from panstream.daemon.publish.sinks import make_sink, sink_name
from panstream.questions.releaser import Draft, complete, reading_of
from panstream.release import Release
from panstream.state.snapshot import Outbox, Unsent

log = logging.getLogger(__name__)

# Past these, reading pauses: the records wait in Kafka, and memory stays bounded.
_MOST_SLOTS = 100
_MOST_UNSENT = 10_000
# While more are being estimated, finished releases wait this long to share a checkpoint.
_GATHER_SECONDS = 10


class Publisher:
    def __init__(self, context: Context, outbox: Outbox, latest: Latest) -> None:
        self._context = context
        self._latest = latest
        self._saved_latest = outbox.latest
        self._measurements = deque(outbox.measurements)
        self._submitted = asyncio.Event()
        self._figures = outbox.figures
        # Letters are cleared once a checkpoint holds them and Kafka holds that one's receipt.
        self._uncleared = deque(
            Outgoing(item.line, set(item.delivered_to)) for item in outbox.unsent
        )
        self._uncleared_since = time.monotonic()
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
        """This outbox is safely checkpointed, so its releases may go out."""
        lines = {item.line for item in saved.unsent}
        items = [outgoing for outgoing in self._uncleared if outgoing.line in lines]
        if not items:
            return
        self._show(await asyncio.to_thread(self._record, [outgoing.line for outgoing in items]))
        for outgoing in items:
            self._cleared.append(self._uncleared.popleft())
            for delivery in self._deliveries.values():
                delivery.post(outgoing)
        self._uncleared_since = time.monotonic()

    @property
    def awaits_checkpoint(self) -> bool:
        gathered = time.monotonic() - self._uncleared_since >= _GATHER_SECONDS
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
        """The groups of one slot count as one, so that a query of many does not stop reading."""
        slots = {(item.plan.query, item.as_of_ms) for item in self._measurements}
        return len(slots) >= _MOST_SLOTS or self.unsent >= _MOST_UNSENT

    def raise_failure(self) -> None:
        for task in [self._estimator, *(item.task for item in self._deliveries.values())]:
            if task and task.done():
                task.result()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._show(await asyncio.to_thread(_exposed, self._saved_latest))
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
        """A sink that stays is left alone. A new one gets what some other has yet to take."""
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
        return items

    def _show(self, items: Iterable[Exposed]) -> None:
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
                self._uncleared_since = time.monotonic()
            self._uncleared.extend(Outgoing(release.to_json(), set()) for release in releases)


def _exposed(lines: Iterable[str]) -> list[Exposed]:
    return [Exposed.of(Release.from_json(line)) for line in lines]

"""Reads stretches of the topics' logs as the daemon would, for a look that opens no window."""

from collections.abc import Callable, Mapping

from panstream.config.model import DaemonConfig
from panstream.daemon.poller import Poller
from panstream.daemon.reader import Reader
from panstream.daemon.source import Extent
from panstream.daemon.threads import JobThread
from panstream.state import hygiene
from panstream.windows.batch import Needs, Tally
from panstream.windows.engine import Engine
from panstream.windows.partitions import Partition, Progress, Turn
from panstream.windows.stream import Stream
from panstream.windows.streams import Streams


class _Needing(Engine):
    def __init__(self, config: DaemonConfig, needs: Needs) -> None:
        super().__init__(config.queries)
        self._needs = needs

    @property
    def needs(self) -> Needs:
        return self._needs


class Probe(Stream):
    """Shows the records of these extents to `look`, decoded as `needs` says, and wipes them."""

    def __init__(
        self,
        config: DaemonConfig,
        extents: Mapping[Partition, Extent],
        needs: Needs,
        look: Callable[[Turn], None],
    ) -> None:
        progress = [Progress(part, extent.first) for part, extent in extents.items()]
        super().__init__(_Needing(config, needs), progress)
        self._config, self._extents, self._look = config, extents, look

    def offer_turn(self, turn: Turn, tally: Tally, now_ms: int) -> None:
        self._look(turn)
        turn.rows.batch.wipe()

    async def run(self, poller: Poller, thread: JobThread, seconds: float) -> None:
        """Reads to the ends of the extents, or for so long."""
        streams, deadline = Streams({0: self}), poller.clock.monotonic() + seconds
        reader = Reader(self._config, poller, streams, thread, self._extents, finalize=True)
        try:
            while reader.finished != poller.partitions and poller.clock.monotonic() < deadline:
                await reader.read(Tally())
        finally:
            reader.drop_held()
            await thread.run(hygiene.scrub)

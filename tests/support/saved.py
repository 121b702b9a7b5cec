"""The core and a state folder, driven as the daemon drives them but without Kafka."""

from panstream.config.model import DaemonConfig
from panstream.state.recovery import recover
from panstream.state.snapshot import Outbox, capture
from panstream.state.store import Store
from panstream.windows.batch import Tally
from panstream.windows.partitions import Partition, Progress
from tests.support.core import DAY, MARCH, chunk, offer

PARTITION = Partition("events", 0)
NOW = MARCH + 30 * DAY


class Life:
    """One life of a process. `kafka` is a list that holds the group's committed metadata."""

    def __init__(self, folder, queries, kafka=None, user="user", budget=None, **state):
        self.config = DaemonConfig.model_validate(
            {
                "kafka": {"bootstrap_servers": "localhost", "topics": "events", "group_id": "g"},
                "events": {"user": user},
                "queries": queries,
                "state": {"dir": folder, **state},
            }
            | ({"budget": budget} if budget else {})
        )
        self.kafka = [] if kafka is None else kafka
        self.store = Store(self.config.state)
        self.store.prepare()
        self.stream, self.outbox, self.loss, _ = recover(self.config, self.store, self.kafka, NOW)
        self.stream.progress.setdefault(PARTITION, Progress(PARTITION, 0))
        self.stream.read([PARTITION])

    @property
    def offset(self):
        return self.stream.progress[PARTITION].offset

    def feed(self, users, times_ms):
        return self.offer(chunk(users, times_ms, self.offset))

    def offer(self, records):
        offer(self.stream, PARTITION, records, NOW)
        released = []
        while self.stream.held or self.stream.due:
            self.stream.advance((), Tally())
            released += self.stream.release()
            if self.stream.awaits_erasure:
                self.commit()
                self.stream.engine.opener.unerased.clear()
        return released

    def commit(self, outbox=None, *, reaches_kafka=True):
        state = capture(self.stream, self.config.events.id_rules, outbox or Outbox())
        receipt = self.store.commit(state)
        if reaches_kafka:
            self.kafka[:] = [receipt.to_metadata(self.stream.engine.queries)]

    def finalize(self):
        return self.stream.release(NOW)

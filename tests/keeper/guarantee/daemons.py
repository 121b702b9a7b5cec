"""A real daemon beside its keeper, and the secrets that the two of them hold together."""

from panstream.config.loading.loader import load_daemon_config
from panstream.core.keeper.registration import Registration, terms_hash
from panstream.core.keeper.seals import unseal
from panstream.state.store import Store
from tests.keeper.guarantee.requests import key_file
from tests.support.daemon import write_config
from tests.support.exactly import events
from tests.support.forking import Forked
from tests.support.servers.topics import Topic

# As many as the embedded broker gives every topic.
_PARTITIONS = 4
SEALS_BY_ITSELF = """
from panstream.core.keeper import seals
from panstream.daemon.context import Context
Context.sealer = property(lambda _: seals.seal, lambda *_: None)
"""


class Pair:
    """No checkpoint is due by the clock, so each scan is of what one checkpoint has left."""

    def __init__(self, start, broker, keeper, query, planted=""):
        self.keeper, self.topic, self._records = keeper, Topic(broker, _PARTITIONS), 0
        sections = {
            "budget": {"epsilon": 8, "period": "12mo"},
            "keeper": keeper.section | {"pad_every": "1000d"},
            "state": {"checkpoint_every": "1h"},
        }
        config = write_config(keeper.folder.parent, self.topic, [query], **sections)
        self._store = Store(load_daemon_config(config).state)
        self._start = lambda: start(config, "--log-level", "debug", command=Forked(planted))
        self.daemon = self._start()

    def restart(self):
        self.daemon.stop()
        self.daemon, self._records = self._start(), 0

    def count(self, records):
        self.topic.produce(records, partition=0)
        self._records += len(records)
        self.daemon.wait_records(self._records)

    def release_at(self, time_ms):
        """Moves every partition on to this time, and returns the release that falls due."""
        before = len(self.daemon.releases)
        for partition in range(_PARTITIONS):
            self.topic.produce(events(["next"], time_ms, plan="paid"), partition=partition)
        self._records += _PARTITIONS
        return self.daemon.wait_releases(before + 1)[-1]

    def pad(self):
        """Has the daemon add a pad and checkpoint."""
        self._store.announce()
        self.daemon.wait(lambda: not self._store.announcements(), "the pad")
        return self.saved()

    def saved(self):
        """The masking of the last checkpoint's newest window."""
        return self._store.load().manifest.windows[-1].masking

    def private_key(self, masking):
        return key_file(self.keeper, Registration.from_terms(masking.terms).name).read_bytes()

    def seeds(self, masking):
        key, info = bytearray(self.private_key(masking)), terms_hash(masking.terms)
        return [bytes(unseal(sealed, key, info)) for sealed in masking.sealed_seeds]

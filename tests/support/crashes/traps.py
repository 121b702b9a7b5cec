"""A daemon and a keeper that kill themselves at whichever step of the protocol a file names."""

import functools
import inspect
import subprocess
from pathlib import Path

from tests.support.crashes.crashing import die, rejoin_quickly
from tests.support.forking import Forked

# What a checkpoint can be the first to hold, and the moments of its commit.
_NEWS = ["a name", "a reading", "an answer"]
_MOMENTS = ["before", "within", "before Kafka has", "after"]
DAEMON_STEPS = [
    *(f"{moment} the checkpoint of {news}" for news in _NEWS for moment in _MOMENTS),
    "before it registers",
    "after it has registered",
    "before a pad",
    "while a seed is sealed",
    "after the first pad",
    "after a later pad",
    "after counting",
    "while it sends a request",
    "after the keeper's reply",
    "before the sink",
    "after the sink",
]
KEEPER_STEPS = [
    "before a key is stored",
    "between a key and its registration",
    "before a registration's reply",
    "while a request comes",
    "with the pads off",
    "between the noise and the store",
    "between the store and the key's erasure",
    "within a key's erasure",
    "before a reading's reply",
]
# Here the daemon lives on, and must seal again.
SEALER_STEP = "in the sealing process"
STEPS = [*DAEMON_STEPS, SEALER_STEP, *KEEPER_STEPS]


class Trap:
    """The file names a step, and how often to let it pass. It is removed when the trap springs."""

    def __init__(self, path):
        self._path = Path(path)

    def arm(self, step, spared):
        draft = self._path.with_suffix(".new")
        draft.write_text(f"{spared} {step}")
        draft.replace(self._path)

    @property
    def is_armed(self):
        return self._path.exists()

    def command(self, side):
        """The command of the "daemon" or the "keeper", with this trap at each of its steps."""
        code = f"import {__name__} as traps\ntraps.plant_in_{side}(traps.Trap({str(self._path)!r}))"
        return Forked(code)

    def reach(self, step, kill=die):
        try:
            spared, _, wanted = self._path.read_text().partition(" ")
        except FileNotFoundError:
            return
        if wanted == step and int(spared):
            self.arm(step, int(spared) - 1)
        elif wanted == step:
            self._path.unlink()
            kill()

    def at(self, step):
        return lambda *_: self.reach(step)


def _nothing(*_):
    pass


def around(owner, name, before=_nothing, after=_nothing):
    """Calls these with a function's positional arguments, before and after each call of it."""
    real = getattr(owner, name)

    def plain(*arguments, **options):
        before(*arguments)
        result = real(*arguments, **options)
        after(*arguments)
        return result

    async def awaiting(*arguments, **options):
        before(*arguments)
        result = await real(*arguments, **options)
        after(*arguments)
        return result

    setattr(owner, name, awaiting if inspect.iscoroutinefunction(real) else plain)


def plant_in_daemon(trap):
    from panstream.core.keeper.window import MaskedWindow
    from panstream.daemon.keeper.client import KeeperClient
    from panstream.daemon.publish import sinks
    from panstream.state import allocator

    def padded(window, *_):
        is_first = len(window.masking.sealed_seeds) == 1
        trap.reach("after the first pad" if is_first else "after a later pad")

    def sealing(process, *_):
        if "panstream.state.sealer" in process.args:
            trap.reach("while a seed is sealed")
            trap.reach(SEALER_STEP, process.kill)

    rejoin_quickly()
    _plant_in_checkpoints(trap)
    _plant_in_request(trap)
    at = trap.at
    around(KeeperClient, "register", at("before it registers"), at("after it has registered"))
    around(allocator, "run_afresh", at("before a pad"))
    around(subprocess.Popen, "communicate", sealing)
    around(MaskedWindow, "_take_pad", after=padded)
    around(MaskedWindow, "add_users", after=at("after counting"))
    around(KeeperClient, "read", after=at("after the keeper's reply"))
    around(sinks, "print_line", at("before the sink"), at("after the sink"))


def _plant_in_checkpoints(trap):
    from panstream.core.keeper.window import MaskedWindow
    from panstream.daemon.kafka.source import KafkaCommits
    from panstream.state.sealing import Key
    from panstream.state.store import Store

    news = set()

    def reach(moment, *_):
        for item in sorted(news):
            trap.reach(f"{moment} the checkpoint of {item}")
        if moment == "after":
            news.clear()

    def asking(window, *_):
        if not window.is_asked:
            news.add("a reading")

    before, within, before_kafka, after = (functools.partial(reach, item) for item in _MOMENTS)
    around(MaskedWindow, "_allocate", lambda _: news.add("a name"))
    around(MaskedWindow, "ask", asking)
    around(MaskedWindow, "note_answered", lambda *_: news.add("an answer"))
    around(Store, "commit", before)
    around(Key, "write", within)
    around(KafkaCommits, "commit", before_kafka, after)


def _plant_in_request(trap):
    from panstream.daemon.keeper.client import KeeperClient

    real = KeeperClient._post

    async def interrupted(parts):
        async for part in parts:
            yield part
            trap.reach("while it sends a request")

    async def post(client, path, body, *others):
        return await real(
            client, path, body if isinstance(body, bytes) else interrupted(body), *others
        )

    KeeperClient._post = post


def plant_in_keeper(trap):
    from panstream.core.keeper import answering
    from panstream.keeper import routes
    from panstream.keeper.folder import Folder
    from panstream.state import disk

    def written(_file, data):
        trap.reach("between a key and its registration" if any(data) else "within a key's erasure")

    def receiving(request):
        if "/readings/" in request.path:
            trap.reach("while a request comes")

    at = trap.at
    around(Folder, "add", at("before a key is stored"), at("before a registration's reply"))
    around(disk, "write_all", after=written)
    around(routes, "_next_part", after=receiving)
    around(answering, "answer_exact", at("with the pads off"))
    around(Folder, "store", at("between the noise and the store"), at("before a reading's reply"))
    around(Folder, "erase_key", at("between the store and the key's erasure"))

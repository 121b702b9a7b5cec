"""What the merger keeps. It is all public, so it is plain JSON."""

from pathlib import Path

import msgspec

from panstream.sharding.windows.gathering import Marks
from panstream.state.disk import Fence
from panstream.state.sealing import read_json
from panstream.state.snapshot import Outbox

VERSION = 1
_NAME = "state.json"


class MergerState(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    topic: str = ""
    # The parts that are still needed are in the topic, from here on.
    offset: int = 0
    marks: dict[str, Marks] = {}
    outbox: Outbox = Outbox()


def load(folder: Path) -> MergerState:
    return read_json(folder / _NAME, MergerState, "the merger's state", VERSION) or MergerState()


def save(folder: Path, fence: Fence, state: MergerState) -> None:
    fence.replace(folder / _NAME, msgspec.json.encode(state))

"""What the merger keeps. It is all public, so it is plain JSON."""

from pathlib import Path

import msgspec

from panstream.sharding.windows.gathering import Marks
from panstream.state.fence import Fence
from panstream.state.sealing import DamagedError, require_version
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


class _Versioned(msgspec.Struct):
    version: int


def load(folder: Path) -> MergerState:
    path = folder / _NAME
    try:
        text = path.read_bytes()
        require_version(msgspec.json.decode(text, type=_Versioned).version, path, VERSION)
        return msgspec.json.decode(text, type=MergerState)
    except FileNotFoundError:
        return MergerState()
    except msgspec.DecodeError:
        raise DamagedError(f"the merger's state {path} is damaged") from None


def save(folder: Path, fence: Fence, state: MergerState) -> None:
    fence.replace(folder / _NAME, msgspec.json.encode(state))

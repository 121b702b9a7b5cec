"""The public trace of a checkpoint, kept in ledger.json and with the offsets in Kafka.

It shows when a state folder is missing or older than it should be, and it says what has been
released even when the checkpoint is gone.
"""

import base64
import zlib
from collections.abc import Collection, Iterator

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from panstream.clock import DAWN_MS
from panstream.core.ledger import History, Ledger
from panstream.state.sealing import VERSION, require_version
from panstream.state.snapshot import Manifest, PlansMark

_PREFIX = "panstream:"
# A broker's default for offset.metadata.max.bytes.
_MOST_METADATA_BYTES = 4096


class _Versioned(msgspec.Struct):
    version: int


class ShardNote(msgspec.Struct, frozen=True):
    """It shows when the shared plans are missing or old, and how far they had reached."""

    plans: PlansMark
    # By query: where the stretch of the shard's last open window ends.
    open_until_ms: dict[str, int]


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    version: int
    store_id: str
    generation: int
    watermark_ms: int
    # Without the checkpoint, windows up to this time lack events. None: it is not yet known.
    lossy_through_ms: int | None
    ledger: Ledger
    # Stands in for a query's accounts when they do not fit: it has spent up to this time.
    spent_through_ms: dict[str, int] = {}
    shard: ShardNote | UnsetType = UNSET

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"

    def to_metadata(self, current_queries: Collection[str]) -> str:
        """The fullest form that Kafka takes."""
        for form in self._shorter_and_shorter(current_queries):
            text = zlib.compress(msgspec.json.encode(form), 9)
            metadata = _PREFIX + base64.b64encode(text).decode()
            if len(metadata) <= _MOST_METADATA_BYTES:
                break
        return metadata

    def _shorter_and_shorter(self, current_queries: Collection[str]) -> Iterator["Receipt"]:
        """Leaves out removed queries, the oldest first, and at last the accounts."""
        yield self
        histories = dict(self.ledger.queries)
        removed = histories.keys() - set(current_queries)
        for name in sorted(removed, key=lambda name: histories[name].released_through_ms):
            del histories[name]
            yield replace(self, ledger=Ledger(histories))
        yield replace(
            self,
            ledger=Ledger({name: History(h.released_through_ms) for name, h in histories.items()}),
            spent_through_ms={
                name: account.end_ms
                for name, history in histories.items()
                for account in history.accounts
                if account.spent_nanos
            },
        )


def receipt_for(manifest: Manifest, store_id: bytes, generation: int) -> Receipt:
    read_through_ms = manifest.read_through_ms
    plans = [window.plan for window in manifest.windows]
    lossy = [max(plan.start_ms, min(plan.end_ms - 1, read_through_ms)) for plan in plans]
    lossy += [gap.until_ms - 1 for gap in manifest.gaps]
    unsettled = any(progress.gap_flag for progress in manifest.progress)
    open_until_ms = {plan.query: plan.next_ms for plan in plans}
    plans_mark = manifest.plans and replace(manifest.plans, calendars={})
    return Receipt(
        version=VERSION,
        store_id=store_id.hex(),
        generation=generation,
        watermark_ms=manifest.watermark_ms,
        lossy_through_ms=None if unsettled else max(lossy, default=DAWN_MS),
        ledger=manifest.ledger,
        shard=ShardNote(plans_mark, open_until_ms) if plans_mark else UNSET,
    )


def from_json(text: bytes, source: object) -> Receipt:
    require_version(msgspec.json.decode(text, type=_Versioned).version, source)
    return msgspec.json.decode(text, type=Receipt)


def from_metadata(metadata: str | None) -> Receipt | None:
    """None where something else, such as a reset tool, wrote the metadata."""
    if not metadata or not metadata.startswith(_PREFIX):
        return None
    try:
        text = zlib.decompress(base64.b64decode(metadata.removeprefix(_PREFIX)))
        return from_json(text, "the consumer group's committed metadata")
    except (ValueError, zlib.error, msgspec.DecodeError):
        return None

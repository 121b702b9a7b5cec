"""Answers what a record's schema id means, by a Confluent-compatible registry. Lookups block.

The prefetched schemas stay whatever records come. All else here is a trace of records, and goes
with `forget`.
"""

import contextlib
import functools
import math
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from uuid import UUID

from panstream.config.registry import RegistryConfig
from panstream.errors import PanstreamError

# That an id does not exist is believed for this long at most: it may be registered later.
_ABSENT_SECONDS = 10
_MOST_ABSENT = 10_000
# A reader that waits for a schema asks every few seconds. After this long, none is waiting.
_ABANDONED_SECONDS = 30
_UNUSABLE = (
    "a record's schema cannot be used, and the log says how to find it. "
    "To go on without its records, list it in events.registry.reject_ids"
)

SchemaId = int | UUID


class AccessError(Exception):
    """Why no schema could be had. The text may name a key, and never what it holds."""


class UnusableError(AccessError):
    """The fault lies with one schema, which the text describes."""


class RegistryUnavailableError(PanstreamError):
    """A lookup failed, but may succeed later. The text has no secret, but may describe a schema.

    `loggable` does not, so it is the one for the daemon.
    """

    def __init__(self, url: str, cause: AccessError) -> None:
        start = f"cannot get a schema from {url} (events.registry)"
        super().__init__(f"{start}: {cause}")
        self.unusable = isinstance(cause, UnusableError)
        self.loggable = f"{start}: {_UNUSABLE if self.unusable else cause}"


@dataclass(frozen=True)
class RegistrySchema:
    # avro, protobuf or json
    format: str
    text: str
    # By the name that refers to them, each after those that it refers to.
    references: dict[str, str]


class Registry:
    def __init__(self, config: RegistryConfig, topics: tuple[str, ...] = ()) -> None:
        # They rest on an extra.
        from panstream.input.registry.connection import fetch
        from panstream.input.registry.prefetch import Prefetched

        self.config = config
        self.prefetched = Prefetched(config, topics)
        self._fetch = functools.partial(fetch, config, topics)
        self._absent_until: dict[SchemaId, float] = {}
        # The last attempt and why it failed, if it did, and when a reader last waited for it.
        self._outage: tuple[Callable[[], object], AccessError] | None = None
        self._awaited_at = -math.inf
        self._retry: threading.Thread | None = None
        _registries.add(self)

    def is_absent(self, schema_id: SchemaId) -> bool:
        """Whether the registry has lately said that there is no such schema."""
        negative = isinstance(schema_id, int) and schema_id < 0
        return negative or time.monotonic() < self._absent_until.get(schema_id, -math.inf)

    def look_up(
        self, schema_id: SchemaId, take: Callable[[RegistrySchema], None] = lambda _: None
    ) -> RegistrySchema | None:
        """Find a schema and pass it to `take`, which may refuse it by an `AccessError`."""
        try:
            if schema := self.prefetched.get(schema_id) or self._fetch(schema_id):
                take(schema)
            else:
                if len(self._absent_until) >= _MOST_ABSENT:
                    self._absent_until.clear()
                self._absent_until[schema_id] = time.monotonic() + _ABSENT_SECONDS
        except AccessError as error:
            # The error itself would keep its callers' frames, and their records.
            cause = (UnusableError if isinstance(error, UnusableError) else AccessError)(str(error))
            self._outage = functools.partial(self.look_up, schema_id, take), cause
            self._awaited_at = time.monotonic()
            raise RegistryUnavailableError(self.config.url, cause) from None
        self._outage = None
        return schema

    def require_recovery(self, clean_up: Callable[[], None] = lambda: None) -> None:
        """Raises for as long as the last lookup has failed. It tries again, but does not wait.

        `clean_up` runs on the thread that has tried.
        """
        if (outage := self._outage) is None:
            return
        (attempt, cause), self._awaited_at = outage, time.monotonic()
        if not (self._retry and self._retry.is_alive()):
            self._retry = threading.Thread(target=_try, args=(attempt, clean_up), daemon=True)
            self._retry.start()
        raise RegistryUnavailableError(self.config.url, cause)

    def forget(self) -> None:
        """Forget all that records have asked, except for an id that reading still waits for."""
        self._absent_until = {}
        if time.monotonic() - self._awaited_at > _ABANDONED_SECONDS:
            self._outage = None
        if self._outage is None:
            self._awaited_at, self._retry = -math.inf, None


def _try(attempt: Callable[[], object], clean_up: Callable[[], None]) -> None:
    with contextlib.suppress(RegistryUnavailableError):
        attempt()
    clean_up()


def forget_lookups() -> None:
    """Call `forget` on every registry of the process, those of earlier configs included."""
    for registry in list(_registries):
        registry.forget()


_registries: weakref.WeakSet[Registry] = weakref.WeakSet()
# It outlives readers and a refused reload, so that a rebalance during an outage loses no schema.
shared_registry = functools.lru_cache(maxsize=4)(Registry)

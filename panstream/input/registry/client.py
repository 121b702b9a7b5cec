"""What a Confluent-compatible schema registry has told us. Its lookups block."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from uuid import UUID

from panstream.config.registry import RegistryConfig
from panstream.errors import PanstreamError
from panstream.input.registry.access import AccessError

# That an id does not exist is believed for this long: it may be registered later.
_ABSENT_SECONDS = 10
_MOST_ABSENT = 10_000

SchemaId = int | UUID


class RegistryUnavailableError(PanstreamError):
    """A later attempt may succeed. The text holds no secret and nothing from a record."""


@dataclass(frozen=True)
class Schema:
    # avro, protobuf or json
    format: str
    text: str
    # By the name that refers to them, each after those that it refers to.
    references: dict[str, str]


class Registry:
    def __init__(self, config: RegistryConfig, topics: tuple[str, ...] = ()) -> None:
        from panstream.input.registry.lookup import fetch  # it rests on an extra

        self.config = config
        self._fetch = functools.partial(fetch, config, topics)
        self.schemas: dict[SchemaId, Schema] = {}
        self._absent_until: dict[SchemaId, float] = {}
        # The last attempt, if that failed, and why it did.
        self._outage: tuple[Callable[[], None], str] | None = None
        self._retry: threading.Thread | None = None

    def is_absent(self, schema_id: SchemaId) -> bool:
        """Whether the registry has lately said that there is no such schema."""
        negative = isinstance(schema_id, int) and schema_id < 0
        return negative or time.monotonic() < self._absent_until.get(schema_id, -math.inf)

    def look_up(self, schema_id: SchemaId, take: Callable[[Schema], None] = lambda _: None) -> None:
        """`take` is given the schema, if there is one, and may refuse it by an `AccessError`."""
        try:
            if schema := self.schemas.pop(schema_id, None) or self._fetch(schema_id):
                take(schema)
                self.schemas[schema_id] = schema
            else:
                if len(self._absent_until) >= _MOST_ABSENT:
                    self._absent_until.clear()
                self._absent_until[schema_id] = time.monotonic() + _ABSENT_SECONDS
        except AccessError as error:
            problem = f"cannot get a schema from {self.config.url} (events.registry): {error}"
            self._outage = (functools.partial(self.look_up, schema_id, take), problem)
            raise RegistryUnavailableError(problem) from None
        self._outage = None

    def require_recovery(self) -> None:
        """Raises for as long as the last lookup has failed. It tries again, but does not wait."""
        if (outage := self._outage) is None:
            return
        if not (self._retry and self._retry.is_alive()):
            self._retry = threading.Thread(target=_try, args=outage[:1], daemon=True)
            self._retry.start()
        raise RegistryUnavailableError(outage[1])


def _try(attempt: Callable[[], None]) -> None:
    with contextlib.suppress(RegistryUnavailableError):
        attempt()


# One for the life of the process, so that a rebalance during an outage loses no schema.
shared_registry = functools.cache(Registry)

"""Feed ids to a query and get a release, without Kafka. See docs/python.md."""

import itertools
import warnings
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

import numpy as np
from pydantic import ValidationError

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.config.events import EventsConfig
from panstream.config.loading.problems import key_text, problems
from panstream.config.query import STATISTICS, QueryConfig
from panstream.config.values import Span
from panstream.core.plan import Measurement
from panstream.errors import ConfigError, PanstreamError
from panstream.estimate.record import make_release
from panstream.input.advice import ADVICE
from panstream.input.columns import BatchBuilder
from panstream.release import Release
from panstream.windows.batch import Reason
from panstream.windows.engine import Engine

_IDS_PER_BATCH = 100_000


class Query:
    """One window of one query. The arguments mean what the config keys of the same names do."""

    def __init__(
        self,
        *,
        epsilon: float,
        expected_users: int,
        name: str = "query",
        statistics: Sequence[str] = STATISTICS,
        max_count: int = 10,
        crop: int = 5,
        universe_size: int | None = None,
        dense_ids: bool = False,
    ) -> None:
        if dense_ids and universe_size is None:
            raise ConfigError("dense_ids: it needs a universe_size")
        universe = {"size": universe_size, "dense_ids": dense_ids}
        settings = {
            "name": name,
            "window": "all",
            "epsilon": epsilon,
            "expected_users": expected_users,
            "statistics": statistics,
            "max_count": max_count,
            "crop": crop,
            "universe": None if universe_size is None else universe,
        }
        try:
            query = QueryConfig.model_validate(settings)
        except ValidationError as error:
            lines = [f"{key_text(key)}: {reason}" for key, reason in problems(error)]
            raise ConfigError("\n".join(lines)) from None
        if warning := query.warning():
            warnings.warn(warning, stacklevel=2)
        self._engine = Engine([query])
        self._engine.open(query, Span(DAWN_MS, NEVER_MS))
        self._builder = BatchBuilder(EventsConfig(user=("id",)), self._engine.needs)
        self._measurement: Measurement | None = None

    def add(self, ids: Iterable[Any]) -> None:
        """Count one event for each entry. Missing ids (None, NaN, "") are skipped."""
        if self._measurement:
            raise PanstreamError("this query has been released; its cells no longer exist")
        if isinstance(ids, str | bytes):
            raise TypeError("add takes many ids; put a single one in a list")
        remaining = iter(ids)
        while group := list(itertools.islice(remaining, _IDS_PER_BATCH)):
            batch = self._builder.build({"id": _plain(group)}, np.zeros(len(group), np.uint8))
            if Reason.ROUNDED_ID in batch.reasons:
                warnings.warn(f"some events are skipped: {ADVICE[Reason.ROUNDED_ID]}", stacklevel=2)
            self._engine.add(batch)
            batch.wipe()

    def release(self) -> Release:
        """Spend the budget and destroy the cells. Later calls return the same release."""
        if self._measurement is None:
            (self._measurement,) = self._engine.close_all()
        return make_release(self._measurement)


def _plain(ids: list[Any]) -> list[Any]:
    """Python's own types. Anything else would be skipped in silence, so it is refused."""
    kinds = set(map(type, ids))
    if kinds <= {str, bytes, int, float, type(None)}:
        return ids
    return list(map(_plain_id, ids))


def _plain_id(id_: object) -> object:
    if isinstance(id_, np.generic):
        id_ = id_.item()
    if isinstance(id_, UUID):
        return str(id_)
    if id_ is None or type(id_).__name__ == "NAType":  # pandas' missing value
        return None
    if isinstance(id_, str | bytes | int | float) and not isinstance(id_, bool):
        return id_
    raise TypeError(f"an id is text, bytes, a number or a UUID, not {type(id_).__name__}")

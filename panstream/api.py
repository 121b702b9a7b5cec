"""Get releases without Kafka, from ids or from a table of events. See docs/python.md."""

import io
import itertools
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
from pydantic import ValidationError

from panstream.clock import MIN_MS, NEVER_MS, now_ms
from panstream.config.events import EventsConfig
from panstream.config.loading.loader import load_config
from panstream.config.loading.problems import key_text, problems
from panstream.config.model import CheckedQuery, Config
from panstream.config.query import STATISTICS
from panstream.config.values import Span
from panstream.core.plan import Measurement
from panstream.errors import ConfigError, PanstreamError
from panstream.input.advice import ADVICE
from panstream.input.columns import BatchBuilder
from panstream.offline import Offline
from panstream.questions.releasing.record import make_release
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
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
        cap: float | None = None,
        event_cap: int | None = None,
    ) -> None:
        totals = ["event_total"] * (event_cap is not None) + ["amount"] * (cap is not None)
        if totals and statistics is STATISTICS:
            statistics = ("distinct_users", *totals)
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
            "event_cap": event_cap,
            "universe": None if universe_size is None else universe,
            "amount": None if cap is None else {"field": "amount", "cap": cap},
        }
        try:
            query = CheckedQuery.model_validate(settings)
        except ValidationError as error:
            raise _config_error(error) from None
        if warning := query.warning():
            warnings.warn(warning, stacklevel=2)
        self._engine = Engine([query])
        self._engine.open(query, Span(MIN_MS, NEVER_MS))
        self._builder = BatchBuilder(EventsConfig(user=("id",)), self._engine.needs)
        self._measurement: Measurement | None = None

    def add(self, ids: Iterable[Any], amounts: Iterable[Any] | None = None) -> None:
        """Count one event for each entry. Missing ids (None, NaN, "") are skipped.

        A query with a `cap` takes an amount for each. What is not a number above 0 counts as 0.
        """
        if self._measurement:
            raise PanstreamError("this query has been released; its cells no longer exist")
        if isinstance(ids, str | bytes):
            raise TypeError("add takes many ids; put a single one in a list")
        if (amounts is None) == ("amount" in self._builder.paths):
            raise TypeError("amounts go with a `cap`: give both, or neither")
        if isinstance(ids, Sized) and isinstance(amounts, Sized) and len(ids) != len(amounts):
            raise ValueError(f"there are {len(ids):,} ids and {len(amounts):,} amounts")
        remaining, prices = iter(ids), iter(() if amounts is None else amounts)
        while group := list(itertools.islice(remaining, _IDS_PER_BATCH)):
            columns = {"id": _plain(group)}
            if amounts is not None:
                columns["amount"] = list(map(str, itertools.islice(prices, len(group))))
                if len(columns["amount"]) < len(group):
                    raise ValueError("there are fewer amounts than ids")
            batch = self._builder.build(columns, np.zeros(len(group), np.uint8))
            if Reason.ROUNDED_ID in batch.reasons:
                warnings.warn(f"some events are skipped: {ADVICE[Reason.ROUNDED_ID]}", stacklevel=2)
            self._engine.add(batch)
            batch.wipe()

    def release(self) -> Release:
        """Spend the budget and destroy the cells. Later calls return the same release."""
        if self._measurement is None:
            (self._measurement,) = self._engine.close_all()
        return make_release(self._measurement)


def run_config(config: str | os.PathLike[str] | Mapping[str, Any], table: Any) -> list[Release]:
    """Run a whole config over a pandas, Polars or Arrow table, as `panstream replay` would.

    `config` is a YAML file, or its keys. Each call spends the budget anew.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        parsed = (
            Config.model_validate(config)
            if isinstance(config, Mapping)
            else load_config(Path(config))
        )
    except ValidationError as error:
        raise _config_error(error) from None
    offline, file = Offline(parsed), io.BytesIO()
    # Polars' own conversion avoids types that Parquet cannot take.
    arrow = table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table)
    pq.write_table(arrow, file, compression="none")
    file.seek(0)
    # Through the reader of files, so that a table's values mean what they would mean there.
    offline.read([(file, "the table")])
    for warning in (*parsed.warnings(), *offline.warnings()):
        warnings.warn(warning, stacklevel=2)
    return list(releases_of(offline.measure(now_ms()), parsed, Counts()))


def _config_error(error: ValidationError) -> ConfigError:
    return ConfigError("\n".join(f"{key_text(key)}: {reason}" for key, reason in problems(error)))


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

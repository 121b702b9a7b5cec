"""Asks the sinks what they have, where Kafka has no copy of the ledger to check the folder by."""

import asyncio
import logging
import sys
from collections.abc import Iterable

from panstream.config.model import DaemonConfig
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.publish.history import MOST_BYTES, ReleaseFilter, ReleaseHistory
from panstream.daemon.publish.sinks import make_sink, published_in, sink_name
from panstream.errors import PanstreamError
from panstream.state.published import Published
from panstream.state.receipt import from_metadata

log = logging.getLogger(__name__)


async def read_published(
    config: DaemonConfig, committed_metadata: Iterable[str | None]
) -> list[Published]:
    """Finds the published releases of the config's queries, and warns of an unreadable sink."""
    if any(map(from_metadata, committed_metadata)):
        return []
    names = {query.name for query in config.queries}
    found: dict[str, list[Published]] = {}
    for entry in config.sinks:
        place, sink = f"the sink {sink_name(entry)}", make_sink(entry, config.kafka, as_json=True)
        try:
            found[place] = await sink.read_back()
        except (OSError, KafkaUnavailableError) as error:
            log.warning("cannot look for earlier releases in %s: %s", place, error)
        finally:
            await sink.close()
    found["the history of the pages"] = await asyncio.to_thread(_in_history, config, names)
    return [
        item._replace(place=place)
        for place, items in found.items()
        for item in sorted(items, reverse=True)
        if item.query in names
    ]


def _in_history(config: DaemonConfig, names: Iterable[str]) -> list[Published]:
    history = ReleaseHistory(config.state.dir)
    try:
        pages = [
            history.select(ReleaseFilter(query=name), sys.maxsize, MOST_BYTES) for name in names
        ]
    except PanstreamError:
        return []  # it is damaged, and the next release replaces it
    return published_in(line for page in pages for line in page.lines)

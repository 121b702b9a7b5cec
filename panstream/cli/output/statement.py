"""`panstream statement`."""

import asyncio
import logging
from pathlib import Path

from panstream.cli.output import destination
from panstream.clock import now_ms
from panstream.config.kafka import KafkaConfig
from panstream.config.loading.loader import load_as_written
from panstream.daemon.kafka.retention import exposure
from panstream.errors import ConfigError
from panstream.report.cards.spending import ledger_total
from panstream.report.statement import render_statement


def write_statement(path: Path, output: Path) -> None:
    config = load_as_written(path)
    destination.require_page(output)
    if output.exists() and output.samefile(path):
        raise ConfigError(f"--output: {output} is the config itself")
    retention = asyncio.run(_retention(config.kafka)) if config.kafka else {}
    page = render_statement(path.name, config, ledger_total(config), retention, now_ms())
    destination.write(output, page.encode())


async def _retention(kafka: KafkaConfig) -> dict[str, str]:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    answers = await asyncio.gather(*(exposure(kafka, topic) for topic in kafka.topics))
    return dict(zip(kafka.topics, answers, strict=True))

"""The log: one line per event on standard error, as logfmt or JSON."""

import json
import logging
import re
import sys
from collections.abc import Callable
from concurrent import futures

from panstream.clock import to_datetime
from panstream.daemon.threads import Printer, write_unbuffered

# What a call may pass in `extra`.
_FIELDS = ("trigger", "change", "query", "sink")
_MOST_WAITING_LINES, _FLUSH_SECONDS = 10_000, 2


def start_logging(level: str, log_format: str) -> None:
    handler = _Handler()
    handler.setFormatter(Formatter(json.dumps if log_format == "json" else logfmt))
    logging.basicConfig(level=max(logging.getLevelName(level), logging.INFO), handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("panstream").setLevel(level)
    # aiokafka prints records at DEBUG, and at ERROR floods the log with what the daemon reports.
    logging.getLogger("aiokafka").setLevel(logging.INFO if level == "DEBUG" else logging.CRITICAL)
    # At DEBUG it would print AWS credentials.
    logging.getLogger("botocore").setLevel(logging.WARNING)
    # aiohttp quotes a malformed request, token and all.
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)


class _Handler(logging.Handler):
    """Writes lines from a thread, and drops them rather than wait for a reader that has stalled."""

    def __init__(self) -> None:
        super().__init__()
        self._printer = Printer()

    def emit(self, record: logging.LogRecord) -> None:
        if self._printer.backlog < _MOST_WAITING_LINES:
            line = self.format(record) + "\n"
            self._printer.submit(lambda: write_unbuffered(sys.stderr.fileno(), line))

    def flush(self) -> None:
        """Waits briefly for the last lines. `logging` calls this at exit."""
        futures.wait([self._printer.submit(lambda: None)], _FLUSH_SECONDS)


class Formatter(logging.Formatter):
    def __init__(self, encode: Callable[[dict[str, str]], str]) -> None:
        super().__init__()
        self._encode = encode

    def format(self, record: logging.LogRecord) -> str:
        time = to_datetime(int(record.created * 1000)).isoformat(timespec="milliseconds")
        fields = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "msg": record.getMessage(),
        }
        fields |= {name: value for name in _FIELDS if (value := vars(record).get(name))}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return self._encode(fields)


def logfmt(fields: dict[str, str]) -> str:
    def quoted(text: str) -> str:
        if re.fullmatch(r"[\w.:/@+-]+", text):
            return text
        return json.dumps(text, ensure_ascii=not text.isprintable())

    return " ".join(f"{name}={quoted(text)}" for name, text in fields.items())

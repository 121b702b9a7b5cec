"""Where a command's `--output` goes. A failure leaves the file that was there."""

import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

from panstream.errors import ConfigError

STDOUT = Path("-")
_NOT_PAGES = {".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".json", ".jsonl", ".yaml", ".yml"}
_PICTURES = {".pdf", ".png", ".jpg", ".jpeg", ".svg"}


def require_page(output: Path, advice: str = "") -> None:
    suffix = output.suffix.lower()
    if suffix in _NOT_PAGES | _PICTURES:
        advice = "; a browser can print it to PDF" if suffix in _PICTURES else advice
        raise ConfigError(f"--output: this writes HTML, so {output} should end in .html{advice}")


def require_ending(output: Path, endings: Collection[str]) -> str:
    if (suffix := output.suffix.lower()) not in endings:
        raise ConfigError(f"--output: {output} does not end in one of {', '.join(endings)}")
    return suffix


def write(output: Path, data: bytes) -> None:
    if output == STDOUT:
        sys.stdout.buffer.write(data)
    elif output.exists() and not output.is_file():
        output.write_bytes(data)  # a pipe or a device cannot be replaced
    else:
        _replace(output, data)


def _replace(output: Path, data: bytes) -> None:
    target = output.resolve()
    draft = target.with_name(f".panstream-{os.getpid()}.part")
    try:
        draft.write_bytes(data)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(output)) from None
    finally:
        draft.unlink(missing_ok=True)

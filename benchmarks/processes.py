"""Runs a command, and measures what it takes."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    """From the start of the process to its end."""

    cpu_seconds: float
    seconds: float
    peak_bytes: int
    output: str


def measure(command: Sequence[str]) -> Usage:
    started, peak_bytes = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            # Not ru_maxrss, which would start from this process's own size.
            peak_bytes = resident_bytes(process.pid, "VmHWM") or peak_bytes
            time.sleep(0.02)
        seconds, (_, status, usage) = time.monotonic() - started, ended
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        return Usage(usage.ru_utime + usage.ru_stime, seconds, peak_bytes, output.read())


def resident_bytes(pid: int, name: str = "VmRSS") -> int:
    """0 once the process has ended."""
    match = re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) << 10 if match else 0


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of running processes, so far. Linux has a clock for each."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, each row as soon as it is known."""
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def megabytes(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:,.0f} MB"

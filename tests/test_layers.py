"""Each part imports only from those before it."""

import ast
import subprocess
import sys

from tests.support.system import ROOT

ORDER = [
    *("errors", "clock", "config", "release", "core", "planning", "estimate", "windows"),
    *("input", "state", "tools", "report", "api", "daemon", "cli"),
]
PURE = ORDER[ORDER.index("release") : ORDER.index("windows") + 1]
IMPURE = {"asyncio", "aiokafka", "aiohttp", "logging", "pathlib", "io", "socket", "time"}


def imports():
    for path in (ROOT / "panstream").rglob("*.py"):
        part = path.relative_to(ROOT / "panstream").parts[0].removesuffix(".py")
        for node in [] if part.startswith("__") else ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((part, [*node.module.split("."), alias.name]) for alias in node.names)


def test_the_order_of_the_parts():
    edges = {(part, name[1]) for part, name in imports() if name[0] == "panstream"}

    assert ("daemon", "windows") in edges
    assert {(a, b) for a, b in edges if ORDER.index(b) > ORDER.index(a)} == set()


def test_the_core_does_no_io_and_reads_no_clock():
    used = [name for part, name in imports() if part in PURE]

    assert [name for name in used if name[0] in IMPURE or name[-1] == "now_ms"] == []


def test_the_command_line_starts_without_the_heavy_libraries():
    code = "import sys, panstream.cli.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert "typer" in loaded
    assert loaded.isdisjoint({"scipy", "numpy", "aiokafka"})


def test_the_daemon_imports_none_of_the_offline_tools():
    code = "import sys, panstream.cli.main, panstream.daemon.service; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert "panstream.report.page" in loaded
    assert [name for name in loaded if name.startswith("panstream.tools")] == []

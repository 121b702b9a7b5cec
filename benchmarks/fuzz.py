"""Coverage-guided fuzzing of every parser. It needs `pip install atheris`."""

import argparse
import importlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.sanitizers import build_sanitized, copy_project

_HANG_SECONDS = 10
_MOST_MEGABYTES = 2000


def fuzz(name: str, seconds: int, corpus: Path, findings: Path) -> None:
    """libFuzzer ends the process when it is done."""
    atheris = importlib.import_module("atheris")
    with atheris.instrument_imports(include=["panstream", "yaml"]):
        from tests.support.inputs.fuzzing import TARGETS
    target, seeds = TARGETS[name]
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    options = {
        "max_total_time": seconds,
        "timeout": _HANG_SECONDS,
        "rss_limit_mb": _MOST_MEGABYTES,
        "artifact_prefix": f"{findings}/{name}-",
        "print_final_stats": 1,
    }
    flags = [f"-{key}={value}" for key, value in options.items()]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], target)
    atheris.Fuzz()


def sanitized(folder: Path) -> dict[str, str]:
    """Returns the environment for a copy there, whose kernels guide the fuzzer too."""
    copy_project(folder)
    runtime = Path(importlib.import_module("atheris").path(), "asan_with_fuzzer.so")
    return dict(build_sanitized(folder, "clang", runtime, "-fsanitize=fuzzer-no-link"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="all of them by default")
    parser.add_argument("--seconds", type=int, default=10, help="for each target")
    parser.add_argument("--findings", type=Path, default=Path(".cache/fuzz"))
    parser.add_argument("--sanitize", action="store_true", help="the kernels; it needs clang")
    parser.add_argument("--corpus", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.corpus:
        fuzz(arguments.targets[0], arguments.seconds, arguments.corpus, arguments.findings)

    from tests.support.inputs.fuzzing import TARGETS

    arguments.findings.mkdir(parents=True, exist_ok=True)
    failures, copy = 0, tempfile.TemporaryDirectory()
    environment = sanitized(Path(copy.name)) if arguments.sanitize else None
    print("| Target | Inputs | Result |\n|---|---|---|")
    for name in arguments.targets or TARGETS:
        with tempfile.TemporaryDirectory() as corpus:
            command = [sys.executable, "-m", "benchmarks.fuzz", name, f"--corpus={corpus}"]
            command += [
                f"--seconds={arguments.seconds}",
                f"--findings={arguments.findings.resolve()}",
            ]
            run = subprocess.run(
                command,
                cwd=copy.name if environment else None,
                env=environment,
                capture_output=True,
                text=True,
                errors="replace",
            )
        inputs = re.search(r"number_of_executed_units: (\d+)", run.stderr)
        log = arguments.findings / f"{name}.log"
        log.write_text(run.stderr + run.stdout)
        result = f"failed: see {log}" if run.returncode else "no finding"
        print(f"| {name} | {int(inputs[1]) if inputs else 0:,} | {result} |", flush=True)
        failures += bool(run.returncode)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()

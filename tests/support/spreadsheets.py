"""Files as a real spreadsheet shows them. A test that uses this must be marked slow."""

import csv
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.needs import missing, only_in_slow_tests

# Commas, double quotes and UTF-8, with each cell as it is shown.
_AS_SHOWN = "csv:Text - txt - csv (StarCalc):44,34,76,1,,1033,false,true,true"


def opened_in_libreoffice(path, separators=",") -> list[dict[str, str]]:
    """The first sheet's rows, by their headings. `separators` are those that split a CSV file."""
    only_in_slow_tests("LibreOffice")
    program = shutil.which("soffice") or missing("needs LibreOffice Calc; see .ci/run")
    path = Path(path).absolute()
    with tempfile.TemporaryDirectory(prefix="panstream-calc-") as name:
        folder = Path(name)
        command = [program, f"-env:UserInstallation={(folder / 'profile').as_uri()}", "--headless"]
        if path.suffix == ".csv":
            command.append(f"--infilter=CSV:{'/'.join(str(ord(x)) for x in separators)},34,76,1")
        command += ["--convert-to", _AS_SHOWN, "--outdir", folder, path]
        done = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True)
        shown = folder / f"{path.stem}.csv"
        assert shown.exists(), f"LibreOffice could not open {path.name}: {done.stderr}"
        with shown.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

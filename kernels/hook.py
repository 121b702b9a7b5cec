"""Hatch's build hook: adds the kernels and the wiping library, or does without what fails."""

import runpy
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Each function of build.py, and what its failure means.
_STEPS = {
    "build_wiping_library": "the wiping library did not compile, so `panstream run` will need "
    "state.accept_unwiped_memory",
    "build_kernels": "the kernels did not compile, so panstream will be slower",
}


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        folder = Path(self.root if version == "editable" else self._scratch.name)
        script = runpy.run_path(str(Path(self.root, "kernels", "build.py")))
        targets: list[Path] = []
        for step, warning in _STEPS.items():
            try:
                targets += script[step](folder, [])
            except (OSError, subprocess.CalledProcessError):
                self.app.display_warning(warning)
        if targets and version != "editable":
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data |= {"pure_python": False, "tag": f"cp311-abi3-{platform}"}
            for target in targets:
                build_data["force_include"][str(target)] = str(target.relative_to(folder))

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

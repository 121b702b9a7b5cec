"""Usage statistics kept in state that is itself differentially private.

The names in `__all__` are the whole Python API. Every submodule is private.
"""

import importlib

from panstream.errors import ConfigError, PanstreamError

# Importing `typing` would lengthen the moment after launch in which SIGHUP kills the daemon.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from panstream.api import Query, run_config
    from panstream.release import Release
    from panstream.report.source import read_releases
    from panstream.tools.anonymity.measures import anonymity
    from panstream.tools.anonymity.mondrian import generalise
    from panstream.tools.pbd.active_users import learn_active_users
    from panstream.tools.pbd.coins import pbd_pmf
    from panstream.tools.pbd.learner import learn_pbd
    from panstream.tools.queries.oracle import Oracle
    from panstream.tools.queries.releases import ReleaseOracle
    from panstream.tools.queries.rules import learn_rule
    from panstream.tools.queries.table import TableOracle, rows_needed
    from panstream.tools.smoothing.sampler import smooth

__all__ = [
    "ConfigError",
    "Oracle",
    "PanstreamError",
    "Query",
    "Release",
    "ReleaseOracle",
    "TableOracle",
    "anonymity",
    "generalise",
    "learn_active_users",
    "learn_pbd",
    "learn_rule",
    "pbd_pmf",
    "read_releases",
    "rows_needed",
    "run_config",
    "smooth",
]

# Imported on first use, so that the command line starts without SciPy.
_HOMES = {
    "Oracle": "panstream.tools.queries.oracle",
    "Query": "panstream.api",
    "Release": "panstream.release",
    "ReleaseOracle": "panstream.tools.queries.releases",
    "TableOracle": "panstream.tools.queries.table",
    "anonymity": "panstream.tools.anonymity.measures",
    "generalise": "panstream.tools.anonymity.mondrian",
    "learn_active_users": "panstream.tools.pbd.active_users",
    "learn_pbd": "panstream.tools.pbd.learner",
    "learn_rule": "panstream.tools.queries.rules",
    "pbd_pmf": "panstream.tools.pbd.coins",
    "read_releases": "panstream.report.source",
    "rows_needed": "panstream.tools.queries.table",
    "run_config": "panstream.api",
    "smooth": "panstream.tools.smoothing.sampler",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'panstream' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)

"""Usage statistics kept in state that is itself differentially private.

The names in `__all__` are the whole Python API. Every submodule is private.
"""

import importlib

from panstream.errors import ConfigError, PanstreamError

# Importing `typing` would lengthen the moment after launch in which SIGHUP kills the daemon.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from panstream.api import Query as Query
    from panstream.api import run_config as run_config
    from panstream.release import Release as Release
    from panstream.report.source import read_releases as read_releases
    from panstream.tools.anonymity import anonymity as anonymity
    from panstream.tools.anonymity import generalise as generalise
    from panstream.tools.pbd.active_users import learn_active_users as learn_active_users
    from panstream.tools.pbd.coins import pbd_pmf as pbd_pmf
    from panstream.tools.pbd.learner import learn_pbd as learn_pbd
    from panstream.tools.queries.oracles import ReleaseOracle as ReleaseOracle
    from panstream.tools.queries.oracles import TableOracle as TableOracle
    from panstream.tools.queries.oracles import rows_needed as rows_needed
    from panstream.tools.queries.rules import Oracle as Oracle
    from panstream.tools.queries.rules import learn_rule as learn_rule
    from panstream.tools.smoothing.sampler import smooth as smooth

# Each module is imported on first use, so that the command line starts without SciPy.
_HOMES = {
    "Query": "api",
    "run_config": "api",
    "Release": "release",
    "read_releases": "report.source",
    "anonymity": "tools.anonymity",
    "generalise": "tools.anonymity",
    "learn_active_users": "tools.pbd.active_users",
    "pbd_pmf": "tools.pbd.coins",
    "learn_pbd": "tools.pbd.learner",
    "ReleaseOracle": "tools.queries.oracles",
    "Oracle": "tools.queries.rules",
    "learn_rule": "tools.queries.rules",
    "TableOracle": "tools.queries.oracles",
    "rows_needed": "tools.queries.oracles",
    "smooth": "tools.smoothing.sampler",
}
__all__ = ["ConfigError", "PanstreamError", *_HOMES]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'panstream' has no attribute {name!r}")
    return getattr(importlib.import_module(f"panstream.{_HOMES[name]}"), name)

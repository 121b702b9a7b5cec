"""What differs between two configs, and when each difference takes effect.

Only the names of keys are given: a value may be a secret, or an id in a filter.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from panstream.clock import to_text
from panstream.config.model import DaemonConfig
from panstream.daemon.publish.sinks import sink_name

_NOW = "now"
_NEXT_RECORD = "with the next record"
# Any key that is not here, or below one that is, needs a restart.
_TAKES_EFFECT = {
    "budget": "with each query's next window",
    "ratios": "with the next release",
    "events.time": _NEXT_RECORD,
    "events.time_format": _NEXT_RECORD,
    "events.timezone": _NEXT_RECORD,
    "http.bearer_token": _NOW,
    "http.bearer_token_file": _NOW,
    "http.enable_reload": _NOW,
    "http.tls.cert_file": "with the next connection",
    "http.tls.key_file": "with the next connection",
    "http.watch_config": _NOW,
    "kafka.idle_after": _NOW,
    "kafka.shard_timeout": _NOW,
    "kafka.start_from": "only on a first start",
    "kafka.trim_source": "with the next checkpoint",
    "keeper.pad_every": _NOW,
    "keeper.tls": "with the next request",
    "keeper.token": "with the next request",
    "keeper.token_file": "with the next request",
    "keeper.url": "with the next request",
    "state.accept_unwiped_memory": "with the next start",
    "state.checkpoint_every": _NOW,
    "state.on_missing": _NOW,
}


class ConfigChange(NamedTuple):
    key: str
    text: str
    needs_restart: bool = False
    query: str | None = None


def changes(
    old: DaemonConfig, new: DaemonConfig, open_until_ms: Mapping[str, int]
) -> list[ConfigChange]:
    """Lists the differences. `open_until_ms` has the known ends of queries' last open windows."""
    keys = [key for key in _differing(old, new) if key not in ("queries", "sinks")]
    return [*map(_setting, keys), *_queries(old, new, open_until_ms), *_sinks(old, new)]


def _differing(old: BaseModel, new: BaseModel) -> Iterator[str]:
    for attribute, field in type(old).model_fields.items():
        key, before, after = (
            field.alias or attribute,
            getattr(old, attribute),
            getattr(new, attribute),
        )
        if isinstance(before, BaseModel) and type(before) is type(after):
            yield from (f"{key}.{inner}" for inner in _differing(before, after))
        elif before != after:
            yield key


def _setting(key: str) -> ConfigChange:
    for known, when in _TAKES_EFFECT.items():
        if f"{key}.".startswith(f"{known}."):
            return ConfigChange(key, f"{key} changed, and takes effect {when}")
    return ConfigChange(key, f"{key} changed, which needs a restart", needs_restart=True)


def _queries(
    old: DaemonConfig, new: DaemonConfig, open_until_ms: Mapping[str, int]
) -> Iterator[ConfigChange]:
    before, after = ({query.name: query for query in config.queries} for config in (old, new))
    for name in before | after:
        until = (
            f" (the last ends at {to_text(open_until_ms[name])})" if name in open_until_ms else ""
        )
        if name not in before:
            text = "was added, and counts from the next record; a window it has missed part of is "
            text += "flagged partial"
        elif name not in after:
            text = f"was removed; open windows{until} are still released, and no other opens"
        elif keys := ", ".join(_differing(before[name], after[name])):
            text = f"changed in {keys}, which takes effect with its next window; "
            text += f"open ones{until} finish as they began"
        else:
            continue
        yield ConfigChange("queries", f"query {name!r} {text}", query=name)


def _sinks(old: DaemonConfig, new: DaemonConfig) -> Iterator[ConfigChange]:
    before, after = ({sink_name(sink): sink for sink in config.sinks} for config in (old, new))
    for name in sorted(name for name in after if before.get(name, after[name]) != after[name]):
        yield ConfigChange("sinks", f"sink {name} changed, and takes effect with its next try")
    for name in sorted(after.keys() - before.keys()):
        yield ConfigChange("sinks", f"sink {name} was added, and gets every release not yet sent")
    for name in sorted(before.keys() - after.keys()):
        yield ConfigChange("sinks", f"sink {name} was removed, and gets nothing more")

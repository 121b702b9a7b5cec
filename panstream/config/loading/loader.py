"""Reads a YAML file into a config, and names the file, line and key of whatever is wrong."""

import itertools
import os
import re
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from panstream.config.loading.problems import Key, key_text, keywords_in_other_case, problems
from panstream.config.loading.yaml_text import compose
from panstream.config.model import Config, DaemonConfig
from panstream.errors import ConfigError

_MOST_NODES = 100_000
_MOST_CHARACTERS = 10_000_000
_MOST_DEPTH = 20
_MOST_MESSAGES = 30
_CURLY_QUOTED = "[\u2018\u201c\u201e].*[\u2019\u201c\u201d]"

Kind = TypeVar("Kind", bound=Config)

# Stands in where a config has no `kafka` section. Nothing connects to it.
_NO_KAFKA = {"bootstrap_servers": "unused.invalid", "topics": "unused", "group_id": "unused"}


def load_config(path: Path) -> Config:
    return _Document(path).validate(Config)


def load_daemon_config(path: Path) -> DaemonConfig:
    return _Document(path).validate(DaemonConfig)


def with_state(config: Config, path: Path) -> DaemonConfig:
    """A config as written, for work on a state folder that a backfill may fill with no Kafka."""
    if config.state is None:
        raise ConfigError(f"{path}: state: this command needs the ledger in `state.dir`")
    return DaemonConfig.model_validate(dict(config) | {"kafka": config.kafka or _NO_KAFKA})


def load_as_written(path: Path) -> Config:
    """A daemon's config if the file has a `kafka` section, and one for replay otherwise."""
    document = _Document(path)
    return document.validate(DaemonConfig if ("kafka",) in document.lines else Config)


class _Document:
    """A config's YAML. Scalars stay text until their key has a type, so `NO` is Norway."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[Key, int] = {}
        self._nodes = self._characters = 0
        self._content = self._value(compose(path), ())

    def validate(self, kind: type[Kind]) -> Kind:
        try:
            try:
                return self._model(kind)
            except ValidationError as error:
                for key, keyword in keywords_in_other_case(error):
                    _replace(self._content, key, keyword)
                return self._model(kind)
        except ValidationError as error:
            found = itertools.islice(problems(error), _MOST_MESSAGES + 1)
            messages = [self._message(key, reason) for key, reason in found]
            if len(messages) > _MOST_MESSAGES:
                messages[-1] = f"{self.path}: and more"
            raise ConfigError("\n".join(messages)) from None

    def _model(self, kind: type[Kind]) -> Kind:
        try:
            return kind.model_validate(self._content, context={"folder": self.path.parent})
        except RuntimeError as error:
            if "home directory" not in str(error):
                raise
            raise ConfigError(f"{self.path}: a path's ~ names no home folder") from None

    def _value(self, node: yaml.Node, key: Key) -> object:
        self.lines.setdefault(key, node.start_mark.line + 1)
        self._nodes += 1
        self._characters += len(node.value) + len(str(key[-1:]))
        if (
            self._nodes > _MOST_NODES
            or self._characters > _MOST_CHARACTERS
            or len(key) > _MOST_DEPTH
        ):
            raise ConfigError(f"{self.path}: the YAML nests or repeats itself too often")
        if node.tag.startswith("!"):
            raise ConfigError(
                self._message(key, "put a value that starts with ! in quotation marks")
            )
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*key, index)) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        if not node.style and node.value in ("", "~", "null", "Null", "NULL"):
            return None
        if not node.style and re.fullmatch(_CURLY_QUOTED, node.value):
            raise ConfigError(
                self._message(key, "replace the curly quotation marks with plain ones")
            )
        return re.sub(r"\$\{(\w+)\}", lambda match: self._variable(match[1], key), node.value)

    def _mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, object]:
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        for name_node, value_node in node.value:
            if not isinstance(name_node, yaml.ScalarNode):
                raise ConfigError(self._message(key, "a key must be a plain name"))
            name = name_node.value
            if not name_node.style and ":" in name and value_node.value == "":
                # Read as one key, `{password:hunter2}` would show up in a message.
                raise ConfigError(self._message(key, "put a space after each key's colon"))
            self.lines[*key, name] = name_node.start_mark.line + 1
            if name in own:
                raise ConfigError(self._message((*key, name), "this key is given twice"))
            value = self._value(value_node, (*key, name))
            if name != "<<":
                own[name] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise ConfigError(self._message((*key, name), "expected keys and values"))
                merged = base | merged
        return merged | own

    def _variable(self, name: str, key: Key) -> str:
        if name not in os.environ:
            raise ConfigError(self._message(key, f"the environment variable {name} is not set"))
        return os.environ[name]

    def _message(self, key: Key, reason: str) -> str:
        nearest = next(key[:size] for size in range(len(key), -1, -1) if key[:size] in self.lines)
        return f"{self.path}:{self.lines[nearest]}: {key_text(key)}: {reason}"


def _replace(content: Any, key: Key, keyword: str) -> None:
    """Set the value at a key, even where one value stands for a list of them."""
    for part in key:
        inside = content.get(part) if isinstance(content, dict) else content[part]
        if isinstance(inside, str):
            content[part] = keyword
        if not isinstance(inside, dict | list):
            return
        content = inside

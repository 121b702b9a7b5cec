"""From a config's bytes to YAML nodes. No error quotes a word of the file: it may be a secret."""

import json
import re
from pathlib import Path

import yaml

from panstream.errors import ConfigError

MOST_BYTES = 1 << 20

# What YAML's own messages leave a person to guess, by what the line at fault looks like.
_CAUSES = {
    r"^ *\t|:\t": "YAML takes spaces, not tabs",
    r"^\s*```": "remove the Markdown fence",
    r":\s+[@`%*&!]": "put the value in quotation marks",
}
_ODD_SPACE = re.compile(r"^[ -]*[\xa0\u202f\u3000]|^[ \w-]+:[\xa0\u202f\u3000]", re.MULTILINE)


def compose(path: Path) -> yaml.Node:
    text = _read(path)
    if odd := _ODD_SPACE.search(text):
        line = text.count("\n", 0, odd.start()) + 1
        raise ConfigError(f"{path}:{line}: replace the no-break space with a plain one")
    try:
        root: yaml.Node | None = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_explained(path, text, error)) from None
    except yaml.YAMLError:
        raise ConfigError(f"{path}: the file is not text in UTF-8 or UTF-16") from None
    except RecursionError:
        raise ConfigError(f"{path}: the YAML is nested too deeply") from None
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{path}: not valid YAML: an escape or a number is out of range"
        ) from None
    if root is None:
        raise ConfigError(f"{path}: the file is empty; it needs `events` and `queries`")
    return root


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if len(content) > MOST_BYTES:
        raise ConfigError(f"{path}: the file is over 1 MiB; is it really a config?")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        return content.decode("cp1252", "surrogateescape")


def _explained(path: Path, text: str, error: yaml.MarkedYAMLError) -> str:
    reason = ", ".join(filter(None, [error.context, error.problem]))
    reason = re.sub(r"(alias|anchor|handle) ['\"]\S*['\"]", r"\1", reason)
    reason = re.sub(r"(?<=character) '.+?'|, but found '[^<].*|codec .*", "", reason)
    if not error.problem_mark:
        return f"{path}: not valid YAML: {reason}"
    number = error.problem_mark.line
    line = "".join(text.splitlines()[number : number + 1])
    causes = [cause for pattern, cause in _CAUSES.items() if re.search(pattern, line[:1000])]
    return f"{path}:{number + 1}: not valid YAML: {'; '.join([reason, *causes[:1]])}"

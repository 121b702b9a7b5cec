"""Prometheus labels for a group, whose fields and values can be any text."""

import re
from collections.abc import Mapping

# Ours, and those that Prometheus gives a meaning.
_RESERVED = {"query", "k", "flag", "job", "instance", "le", "quantile"}


def group_labels(group: Mapping[str, str]) -> dict[str, str]:
    """Turns a group into labels. Different groups of one query never get the same ones."""
    labels: dict[str, str] = {}
    # A field that is a label name already keeps it.
    for field in sorted(group, key=lambda field: (_name(field) != field, field)):
        name, number = _name(field), 1
        while name in labels:
            number += 1
            name = f"{_name(field)}_{number}"
        # Prometheus takes an empty value for no label, which would make this group the total.
        value = group[field]
        labels[name] = value if value.replace('""', "") else value + '""'
    return labels


def label_text(labels: Mapping[str, str]) -> str:
    """What stands between the braces, in Prometheus's text format and in OpenMetrics alike."""
    escapes = {ord("\\"): r"\\", ord("\n"): r"\n", ord('"'): r"\""}
    return ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items())


def _name(field: str) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", field).lower())
    if not words or words[0][0].isdigit() or "_".join(words) in _RESERVED:
        words.insert(0, "group")
    return "_".join(words)

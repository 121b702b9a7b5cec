"""Fetches one schema, and tells an id that names none from one that we may not read."""

import re
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from panstream.config.registry import RegistryConfig
from panstream.input.registry.access import AccessError, UnusableError
from panstream.input.registry.client import Schema, SchemaId
from panstream.input.registry.connection import Connection, RefusedError, UnknownPathError, connect

_MOST_REFERENCES = 1000
_UNUSED_ID = 2**31 - 1


def fetch(config: RegistryConfig, topics: Sequence[str], schema_id: SchemaId) -> Schema | None:
    """None if there is no such schema. Raises `AccessError` unless that is settled."""
    subjects = [config.subject] if config.subject else [f"{topic}-value" for topic in topics]
    context = context_of(config.subject or "")
    with connect(config) as connection:
        try:
            return read_schema(connection, schema_id, context)
        except RefusedError as refusal:
            _require_absence(connection, refusal, subjects, context)
            return None


def read_schema(connection: Connection, schema_id: SchemaId, context: str) -> Schema:
    """As it was registered: registries agree on no other form."""
    found = _by_id(connection, schema_id, context)
    if not isinstance(found.schema_str, str):
        raise AccessError("it answered 200, but not as a registry; check its url")
    kind = (found.schema_type or "avro").lower()
    try:
        return Schema(kind, found.schema_str, _references(connection, found, context))
    except UnusableError as error:
        raise UnusableError(f"schema {schema_id} cannot be used: {error}") from None


def context_of(subject: str) -> str:
    match = re.match(r":\.[^:]*:", subject)
    return match[0] if match else ""


def _by_id(connection: Connection, schema_id: SchemaId, context: str) -> Any:
    if isinstance(schema_id, UUID):
        try:
            return connection.ask(lambda client: client.get_schema_by_guid(str(schema_id)))
        except UnknownPathError:  # this registry has no GUIDs, unless the URL is wrong altogether
            return _by_id(connection, _UNUSED_ID, context)
    return connection.ask(lambda client: client.get_schema(schema_id, context or None))


def _require_absence(
    connection: Connection, refusal: RefusedError, subjects: Sequence[str], context: str
) -> None:
    """Redpanda answers 403 for an unused id, and Karapace 404 for a missing permission.

    Whoever may read the records' own subjects would have been given any schema of theirs.
    """
    if refusal.forbidden and not _forbids_unused_ids(connection, context):
        raise refusal
    if subjects and all(_may_read(connection, subject) for subject in subjects):
        return
    if refusal.forbidden:
        raise AccessError(
            f"{refusal}. If they are right, set events.registry.subject to a subject of these "
            "records, so that junk can be told from a missing permission"
        )
    try:
        listed = connection.ask(lambda client: client.get_subjects(deleted=True))
    except RefusedError:
        return  # it says so when a permission is missing
    if not listed:
        raise AccessError("it is empty, or these credentials may read none of its subjects")


def _forbids_unused_ids(connection: Connection, context: str) -> bool:
    try:
        _by_id(connection, _UNUSED_ID, context)
    except RefusedError as refusal:
        return refusal.forbidden
    return False


def _may_read(connection: Connection, subject: str) -> bool:
    try:
        connection.ask(lambda client: client.get_latest_version(subject))
    except RefusedError:
        return False
    return True


def _references(connection: Connection, schema: Any, context: str) -> dict[str, str]:
    found: dict[str, str] = {}
    seen, stack = set(), [("", schema, iter(schema.references or ()))]
    while stack:
        name, current, references = stack[-1]
        reference = next(references, None)
        if reference is None:
            stack.pop()
            if stack:
                found[name] = str(current.schema_str)
        elif reference.name not in seen:
            seen.add(reference.name)
            if len(seen) > _MOST_REFERENCES:
                raise UnusableError(f"it has over {_MOST_REFERENCES:,} references")
            other = _version(connection, str(reference.subject), reference.version, context)
            stack.append((str(reference.name), other, iter(other.references or ())))
    return found


def _version(connection: Connection, subject: str, version: int, context: str) -> Any:
    name = subject if context_of(subject) else context + subject
    try:
        return connection.ask(lambda client: client.get_version(name, version, deleted=True)).schema
    except RefusedError:
        raise UnusableError(
            f"it refers to version {version} of {name[:200]!r}, "
            "which does not exist or may not be read"
        ) from None

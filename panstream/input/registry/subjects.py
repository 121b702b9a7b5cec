"""Lists the schemas that the topics' records may have, by the config and the registry alone."""

import itertools
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeVar
from uuid import UUID

from confluent_kafka.schema_registry import SchemaRegistryClient

from panstream.input.registry.access import AccessError, UnusableError
from panstream.input.registry.connection import Connection, RefusedError, UnknownPathError
from panstream.input.registry.lookup import context_of

Answer = TypeVar("Answer")

# Hosted registries limit the rate of requests.
_PAUSE_SECONDS = 0.02
_MOST_FAILURES_IN_A_ROW = 5


class Listed(NamedTuple):
    id: int
    guid: UUID | None
    subject: str
    # Whether the config or a topic's name points to the subject.
    is_own: bool


class Survey:
    """One pass over a registry. It skips what it cannot have, and raises if nothing answers."""

    def __init__(self, connection: Connection, subject: str | None, most: int) -> None:
        self._connection = connection
        self._subject = subject
        self._most = most
        self._failures = 0
        self.context = context_of(subject or "")
        self.requests = 0

    def schemas(self, topics: Sequence[str], parts: Collection[str]) -> Iterator[Listed]:
        """`parts` has "value", "key" or both. Own subjects come first, and then newer versions."""
        own, others = self._subjects(topics, parts)
        found = itertools.chain(self._of(own, is_own=True), self._of(others, is_own=False))
        return itertools.islice(found, self._most)

    def attempt(self, step: Callable[[], Answer]) -> Answer | None:
        """None if the registry does not give it."""
        time.sleep(_PAUSE_SECONDS)
        self.requests += 1
        try:
            answer = step()
        except (RefusedError, UnknownPathError):
            answer = None
        except UnusableError:
            raise
        except AccessError:
            self._failures += 1
            if self._failures >= _MOST_FAILURES_IN_A_ROW:
                raise
            return None
        self._failures = 0
        return answer

    def _ask(self, request: Callable[[SchemaRegistryClient], Answer]) -> Answer | None:
        return self.attempt(lambda: self._connection.ask(request))

    def _subjects(
        self, topics: Sequence[str], parts: Collection[str]
    ) -> tuple[list[str], list[str]]:
        """Where no subject is named after a topic, its records may have any of the context's."""
        context = self.context
        listed = self._ask(
            lambda client: sorted(map(str, client.get_subjects(context or None, deleted=True)))
        )
        # The default context has a name, which listings leave out.
        context = "" if context == ":.:" else context
        names = [name for name in listed or () if context_of(name) == context]
        own, covered = [self._subject] if self._subject else [], True
        for topic, part in itertools.product(topics, sorted(parts, reverse=True)):
            start = f"{context}{topic}-"
            by_record = [
                name
                for name in names
                if name.startswith(start) and not name.endswith(("-value", "-key"))
            ]
            own += [start + part, *by_record]
            covered &= bool(by_record) or start + part in names
        own = list(dict.fromkeys(own))
        return own, [] if covered else [name for name in names if name not in own]

    def _of(self, subjects: Sequence[str], *, is_own: bool) -> Iterator[Listed]:
        histories = [self._history(subject, is_own) for subject in subjects[: self._most]]
        while histories:
            for history in list(histories):
                if (listed := next(history, None)) is None:
                    histories.remove(history)
                else:
                    yield listed

    def _history(self, subject: str, is_own: bool) -> Iterator[Listed]:
        for version in self._versions(subject)[: self._most]:
            if listed := self._version(subject, version, is_own):
                yield listed

    def _versions(self, subject: str) -> Sequence[int]:
        """The newest first. Credentials that may not list them may still read them."""
        versions = self._ask(
            lambda client: sorted(map(int, client.get_versions(subject, deleted=True)))
        )
        if versions is None:
            latest = self._ask(lambda client: int(client.get_latest_version(subject).version or 0))
            return range(latest or 0, 0, -1)
        return versions[::-1]

    def _version(self, subject: str, version: int, is_own: bool) -> Listed | None:
        def request(client: SchemaRegistryClient) -> Listed | None:
            found = client.get_version(subject, version, deleted=True)
            if found.schema_id is None:
                return None
            guid = UUID(found.guid) if found.guid else None
            return Listed(int(found.schema_id), guid, subject, is_own)

        return self._ask(request)

"""The paths and messages between a daemon and the keeper. See docs/internals/keeper.md."""

import contextlib
import hashlib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from panstream.core.keeper.registration import Refusal

REGISTRATIONS = "/v1/registrations"
READINGS = REGISTRATIONS + "/{name}/readings/{number}"
CONTACT = "/v1/contact"
MOST_NAMES = 100_000


class Registered(msgspec.Struct, frozen=True, omit_defaults=True):
    """The answer to a registration, which has one of the two."""

    public_key: Annotated[bytes, Meta(min_length=32, max_length=32)] | None = None
    refusal: Refusal | None = None


class Contact(msgspec.Struct, frozen=True):
    """Names the registrations that a daemon still needs, so that their keys do not expire."""

    names: Annotated[tuple[str, ...], Meta(max_length=MOST_NAMES)]


class Greeting(msgspec.Struct, frozen=True):
    """The answer to a contact."""

    version: str
    # Those of the names for which the keeper has no key.
    unknown: tuple[str, ...]
    machine: str


def machine_mark() -> str:
    """Text that is the same for all processes and containers under one running Linux kernel."""
    with contextlib.suppress(OSError):
        return hashlib.sha256(Path("/proc/sys/kernel/random/boot_id").read_bytes()).hexdigest()[:16]
    return ""

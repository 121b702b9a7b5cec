"""Finds the fields that may hold the user's id.

Only one is ever chosen. With a second to fall back on, whoever logs in would count twice.
"""

import re
from collections import Counter
from typing import NamedTuple

from panstream.cli.init.fields import Fields, plain
from panstream.config.values import field_text

# The paths of one id. It has two only in a change to a row, where a deletion has no `after`.
Id = tuple[str, ...]


class Producer(NamedTuple):
    name: str
    # Its records have all of these.
    marks: tuple[str, ...]
    # The person's id, and then the device's.
    users: tuple[str, ...]


_PRODUCERS = (
    Producer("Segment", ("anonymousId",), ("userId", "anonymousId")),
    Producer("Snowplow", ("domain_userid",), ("user_id", "domain_userid")),
    Producer("GA4", ("user_pseudo_id",), ("user_id", "user_pseudo_id")),
    Producer("PostHog", ("distinct_id", "event"), ("distinct_id",)),
    Producer("Amplitude", ("device_id", "event_type", "user_id"), ("user_id", "device_id")),
    Producer("Mixpanel", ("properties.time",), ("properties.distinct_id", "properties.$device_id")),
    Producer("CloudEvents", ("specversion",), ()),
    Producer("Debezium", ("payload.source.ts_ms",), ()),
    Producer("Debezium", ("source.ts_ms",), ()),
)
# In each of these lists, the likeliest name is first.
_PEOPLE = ("user", "distinct", "customer", "member", "player", "person")
_ROLES = ("cust", "buyer", "shopper", "payer", "subscriber", "patient", "student", "viewer")
_ENDS = ("id", "uuid", "key", "hash", "number", "no", "ref")
_PERSONS = (*(kind + end for end in _ENDS for kind in (*_PEOPLE, *_ROLES)), *_PEOPLE)
_QUALIFIED = re.compile("(user|customer)(id|uuid)$")
# These can be a row's own id, or a company's, so they count only where no person's id is there.
_DOUBTFUL = ("accountid", "accountuuid", "uid", "account")
_CONTACTS = ("username", "useremail", "customeremail", "email", "emailaddress")
_DEVICES = (
    *("anonymousid", "anonid", "domainuserid", "userpseudoid", "visitorid", "visitoruuid"),
    *("visitor", "clientid", "deviceid", "$deviceid", "cookieid", "installationid"),
)
_LAST_RESORTS = ("actorid", "profileid", "contactid", "authorid", "ownerid", "subject", "afterid")
HEADER_NAMES = (*_PERSONS, *_DOUBTFUL, *_CONTACTS, *_DEVICES, *_LAST_RESORTS)
# What producers write for someone who has not logged in.
_NOBODY = {"0", "-1", "anonymous", "anon", "guest", "unknown", "(not set)"}
_MOST_IDS = 4
_FEW, _MANY = 3, 10


def producer(fields: Fields) -> Producer | None:
    return next((item for item in _PRODUCERS if all(map(fields.has, item.marks))), None)


def possible_ids(fields: Fields) -> list[Id]:
    """The ids to choose from, a person's before a device's."""
    maker = producer(fields)
    paths = [path for path in maker.users if fields.has(path)] if maker else []
    if paths:
        paths += [path for path in fields.named(_PERSONS) if "." not in path and path not in paths]
        paths.sort(key=lambda path: plain(path) in _DEVICES)
    paths = _telling_apart(fields, paths or _by_name(fields))
    paths.sort(key=lambda path: _stands_in_for_nobody(fields, path))
    ids: list[Id] = [
        (path, re.sub(r"\bafter\b", "before", path, count=1))
        if "after" in path.split(".")[:-1]
        else (path,)
        for path in paths
    ]
    return [id_ for id_ in ids if not any(id_ == other[1:] for other in ids)][:_MOST_IDS]


def _by_name(fields: Fields) -> list[str]:
    devices = fields.named(_DEVICES)
    qualified = [p for p in fields.single() if _QUALIFIED.search(plain(p)) and p not in devices]
    persons = fields.named(_PERSONS) or [*qualified, *fields.named(_DOUBTFUL)][:1]
    # An id that lies deeper is often somebody else's, such as `seller.user_id`.
    persons = [path for path in persons if path.count(".") <= persons[0].count(".")]
    paths = [*persons[:2], *fields.named(_CONTACTS)[:1], *devices]
    return list(dict.fromkeys(paths)) or fields.named(_LAST_RESORTS)[:1]


def _telling_apart(fields: Fields, paths: list[str]) -> list[str]:
    """Drop the ids that many users share, such as a `client_id` that names an app."""
    counts = {path: len(_tally(fields, path)) for path in paths}
    if max(counts.values(), default=0) >= _MANY:
        paths = [path for path in paths if counts[path] >= _FEW]
    return [path for path in paths if 2 * counts[path] >= counts[paths[0]]]


def _stands_in_for_nobody(fields: Fields, path: str) -> bool:
    """Whether the id is on every event only because those with no user share one."""
    (text, times), *others = _tally(fields, path).most_common(2)
    return text.lower() in _NOBODY and all(times > _FEW * fewer for _, fewer in others)


def _tally(fields: Fields, path: str) -> Counter[str]:
    return Counter(str(field_text(value)) for value in fields.values(path).values())

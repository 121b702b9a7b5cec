"""Made-up people, of whom some are sent to a daemon and the rest are decoys.

All are drawn in the same way, and only then are those to be sent picked by lot. So a process that
keeps nothing of its records holds as much of a decoy as of anyone.
"""

import functools
import random
import struct
import uuid
from typing import NamedTuple

import numpy as np

from panstream.core.placement import coarse_form, hash_ids
from panstream.input.partitioners import key_hashes
from tests.support.core import MARCH
from tests.support.memory.search import Index, Secrets

PEOPLE, DECOYS_EACH = 4000, 3
# Programs hardly ever string these together, least of all with none twice in a row.
_RARE = "jkqvwxzJKQVWXZ!#$%&*+;<>?@^|~"
# Python stores a text in 1, 2 or 4 bytes a character, by its widest.
_WIDE = {"latin-1": 0xE0, "utf-16-le": 0x4E20, "utf-32-le": 0x1F620}
# Two of each length modulo 16, which decides where in a block of memory a text ends.
_LENGTHS = range(5, 37)


class Person(NamedTuple):
    user: str
    number: int
    amount: float
    # For a filter, for groups, for no query at all, and as the key of a map.
    plan: str
    country: str
    note: str
    friend: str

    def event(self, time_ms=MARCH, **changes):
        """A field that is changed to None is left out."""
        fields = self._asdict() | {"time": time_ms, "friend": {self.friend: self.note}} | changes
        return {name: value for name, value in fields.items() if value is not None}


class Crowd:
    def __init__(self, size=PEOPLE, seed=0):
        draw = random.Random(seed)
        everyone = [_person(draw, at) for at in range(size * (1 + DECOYS_EACH))]
        draw.shuffle(everyone)
        self.people, self._everyone = everyone[:size], everyone

    def __len__(self):
        return len(self.people)

    def events(self, time_ms=MARCH, **changes):
        return [person.event(time_ms, **changes) for person in self.people]

    @property
    def ids(self):
        return [person.user.encode() for person in self.people]

    @functools.cached_property
    def index(self):
        return Index(dict(_secrets(self._everyone)), sent=len(self))


# The same for every test, since its index takes a second to make.
the_crowd = functools.cache(Crowd)


def _person(draw, at):
    def text():
        return _text(draw, _RARE, draw.choice(_LENGTHS))

    user = text()
    if at % 8 == 0:
        first = draw.choice([*_WIDE.values()])
        user = _text(draw, [chr(first + step) for step in range(len(_RARE))], len(user))
    elif at % 32 == 1:
        user = str(uuid.UUID(int=draw.getrandbits(128))).upper()
    number, amount = draw.randrange(10**17, 10**18), draw.uniform(2**17, 2**18)
    return Person(user, number, amount, text(), text(), text(), text())


def _text(draw, alphabet, length):
    """Nor does a letter follow its own capital."""
    letters = [draw.choice(alphabet)]
    while len(letters) < length:
        drawn = draw.choices(alphabet, k=length - len(letters))
        for letter in drawn:
            if letter.lower() != letters[-1].lower():
                letters.append(letter)
    return "".join(letters)


def _secrets(people):
    """Every form that something of a person takes on its way through the daemon."""
    for field in ("plan", "country", "note", "friend"):
        yield field, Secrets([getattr(person, field).encode() for person in people], telling=10)

    # A UUID's digits are common, and a wide character is no more of a surprise than a narrow one.
    ids = [person.user.encode() for person in people]
    rare = [person.user[0] in _RARE for person in people]
    for name, texts in {"id": ids, "id in lower case": list(map(coarse_form, ids))}.items():
        yield name, Secrets(_where(rare, texts), telling=11)
        yield f"odd {name}", Secrets(_where(np.logical_not(rare), texts), telling=22, least=14)
    for codec, first in _WIDE.items():
        own = [0 <= ord(person.user[0]) - first < len(_RARE) for person in people]
        stored = [p.user.encode(codec) if it else b"" for p, it in zip(people, own, strict=True)]
        width = len(chr(first).encode(codec))
        yield f"id in {codec}", Secrets(stored, telling=11 * width, least=7 * width)

    numbers = [person.number for person in people]
    digits = [b"%d" % number for number in numbers]
    yield "number as text", Secrets(digits, telling=18)
    for name, spell in _BINARY.items():
        yield f"number {name}", Secrets(list(map(spell, numbers)))
    amounts = [b"%r" % person.amount for person in people]
    yield "amount", Secrets([struct.pack("<d", person.amount) for person in people])
    yield "amount as text", Secrets(amounts, least=17)
    # Python passes through these on its way from the one to the other.
    figures = [text.replace(b".", b"") for text in amounts]
    yield "amount's digits", Secrets(figures, least=16)

    hashed = {"id": ids, "id in lower case": map(coarse_form, ids), "number": digits}
    for name, texts in hashed.items():
        yield f"hash of {name}", Secrets(_items(hash_ids(texts)))
    for partitioner in ("murmur2", "crc32", "fnv1a"):
        yield f"{partitioner} of id", Secrets(_items(key_hashes(partitioner, ids)))


def _where(chosen, texts):
    return [text if it else b"" for it, text in zip(chosen, texts, strict=True)]


def _items(array):
    return [item.tobytes() for item in array]


def _varint(number):
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length(), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


_BINARY = {
    "little-endian": lambda number: number.to_bytes(8, "little"),
    "big-endian": lambda number: number.to_bytes(8, "big"),
    "in Python": lambda number: struct.pack("<II", number % 2**30, number >> 30),
    "in Protobuf": _varint,
    "in Avro": lambda number: _varint(2 * number),
}

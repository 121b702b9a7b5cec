import random

import numpy as np
import pytest
from aiokafka.partitioner import murmur2

from panstream.config.events import EventsConfig
from panstream.input.columns import BatchBuilder
from panstream.input.decoder import Decoder
from panstream.input.partitioners import key_hashes
from panstream.windows.batch import Needs
from tests.support.inputs.serializers import decoded


def test_murmur2_is_aiokafkas():
    generator = random.Random(0)
    keys = [generator.randbytes(size % 50) for size in range(500)]

    assert key_hashes("murmur2", keys).tolist() == list(map(murmur2, keys))


@pytest.mark.parametrize(
    ("partitioner", "key", "expected"),
    [
        ("crc32", b"123456789", 0xCBF43926),
        ("fnv1a", b"", 0x811C9DC5),
        ("fnv1a", b"foobar", 0xBF9CF968),
    ],
)
def test_published_check_values(partitioner, key, expected):
    assert key_hashes(partitioner, [key]).tolist() == [expected]


@pytest.mark.parametrize("partitioner", ["murmur2", "crc32", "fnv1a"])
def test_a_batch_has_the_hash_of_each_chosen_id_until_it_is_wiped(partitioner):
    events = EventsConfig.model_validate({"user": ["user", "device"]})
    decoder = Decoder(BatchBuilder(events, Needs(partitioner=partitioner)))
    records = [{"user": "zoë"}, {"user": 7.0}, {"user": "null", "device": "d"}]
    expected = key_hashes(partitioner, ["zoë".encode(), b"7", b"d"]).tolist()

    batch = decoded(decoder, records).batch

    assert (batch.key_hashes.dtype, batch.key_hashes.tolist()) == (np.uint32, expected)
    batch[1:].wipe()
    assert batch.key_hashes.tolist() == [expected[0], 0, 0]

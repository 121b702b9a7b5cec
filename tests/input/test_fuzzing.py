"""A quick, seeded run over every parser. `python -m benchmarks.fuzz` is the long one."""

import base64

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from hypothesis import given, settings
from hypothesis import strategies as st

from panstream.errors import PanstreamError
from panstream.input.formats.parsing import SchemaError
from panstream.input.formats.protobuf_schemas import registry_schema
from panstream.input.registry.client import RegistrySchema
from tests.support.inputs import fuzzing

PIECES = [*(bytes([byte]) for byte in b'"{}[],;:\n\0\xff\x80 -*&!~'), b"9" * 5000, b"\\ud83d"]
# Where, how many bytes go, and what comes in their place.
EDITS = st.tuples(
    st.floats(0, 1), st.integers(0, 4), st.binary(max_size=3) | st.sampled_from(PIECES)
)


@pytest.mark.parametrize("name", fuzzing.TARGETS)
@settings(max_examples=200)
@given(choice=st.integers(0, 100), edits=st.lists(EDITS, max_size=4))
def test_no_edit_crashes_a_parser_or_is_echoed(name, choice, edits):
    target, seeds = fuzzing.TARGETS[name]
    data = seeds[choice % len(seeds)]
    for share, size, piece in edits:
        place = int(share * len(data))
        data = data[:place] + piece + data[place + size :]

    target(data)


def test_an_echo_would_be_noticed(monkeypatch):
    def echoing(file, *_):
        raise PanstreamError(f"bad row: {file.read()}")

    monkeypatch.setattr(fuzzing, "read_batches", echoing)
    target, seeds = fuzzing.TARGETS["text-file"]

    with pytest.raises(AssertionError):
        target(seeds[0])


def test_a_message_that_poses_as_a_map_entry_is_refused():
    file = FileDescriptorProto.FromString(fuzzing.DESCRIPTOR)
    file.message_type[0].options.map_entry = True
    schema = RegistrySchema("protobuf", base64.b64encode(file.SerializeToString()).decode(), {})

    with pytest.raises(SchemaError, match="a map's entry is malformed"):
        registry_schema(schema)

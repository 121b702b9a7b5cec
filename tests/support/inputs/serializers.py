"""Records as confluent-kafka's own serializers write them, and a way to read them back."""

import json
import tempfile
from pathlib import Path

import grpc_tools
import numpy as np
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

from panstream.config.events import EventsConfig
from panstream.core.placement import hash_ids
from panstream.input.columns import BatchBuilder
from panstream.input.decoder import Decoder
from panstream.windows.batch import Needs, Reason
from tests.support.core import MARCH

VALUE = SerializationContext("events", MessageField.VALUE)
KEY = SerializationContext("events", MessageField.KEY)


def avro_record(name="Event", /, **fields):
    fields = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


def avro_writer(registry, schema, context=VALUE):
    text = json.dumps(schema) if isinstance(schema, dict | list | str) else schema
    serializer = AvroSerializer(registry.client(), text)
    return lambda record: serializer(record, context)


def descriptor_set(sources):
    """`sources` maps file names to their text. The last is compiled, with what it imports."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        package = Path(grpc_tools.__file__).parent
        roots = [f"-I{root}" for root in (folder, package / "_proto", package.parent)]
        assert protoc.main(["", *roots, "--include_imports", f"-o{folder}/out", name]) == 0
        return Path(folder, "out").read_bytes()


def message_class(sources, name):
    pool = descriptor_pool.DescriptorPool()
    for file in FileDescriptorSet.FromString(descriptor_set(sources)).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def protobuf_writer(registry, kind, context=VALUE):
    serializer = ProtobufSerializer(kind, registry.client())
    return lambda record: serializer(kind(**record), context)


def decoder_of(fields=(), topics=(), **events):
    config = EventsConfig.model_validate({"user": "user"} | events)
    return Decoder(BatchBuilder(config, Needs(frozenset(fields))), topics)


def decoded(decoder, values, keys=None, record_time=MARCH):
    values = [
        json.dumps(item).encode() if isinstance(item, dict | list) else item for item in values
    ]
    for lookup in decoder.lookups(values, keys):
        lookup.run()
    return decoder.decode(values, keys, np.full(len(values), record_time))


def rows_of(batch):
    """For each row its reason, or else its id's hash, its time and its fields by name."""
    columns = [batch.hashes.tolist(), batch.times_ms.tolist()]
    columns += [batch.fields[path] for path in sorted(batch.fields)]
    columns += [batch.quantities[path] for path in sorted(batch.quantities)]
    return [
        Reason(reason) if reason else tuple(row)
        for reason, *row in zip(batch.reasons, *columns, strict=True)
    ]


def read(values, fields=(), keys=None, **events):
    return rows_of(decoded(decoder_of(fields, **events), values, keys).batch)


def row(user, time_ms=MARCH, *fields):
    return (int(hash_ids([user.encode()])[0]), time_ms, *fields)

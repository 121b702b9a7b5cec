"""A real schema registry, from Maven Central, written to by confluent-kafka's serializers."""

import json
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext

from panstream.input.registry.client import RegistryUnavailableError
from panstream.windows.batch import Reason
from tests.input.test_protobuf import FIELDS, FULL, ROWS, SETTINGS, SOURCES, SPARSE
from tests.support.core import MARCH
from tests.support.inputs.serializers import (
    avro_record,
    avro_writer,
    decoded,
    decoder_of,
    message_class,
    protobuf_writer,
    read,
    row,
    rows_of,
)
from tests.support.needs import missing
from tests.support.servers.apache_kafka import JAVA
from tests.support.system import ROOT, free_port, wait_for

pytestmark = pytest.mark.slow

VERSION = "2.3.1.Final"
COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
ORDERS = SerializationContext("orders", MessageField.VALUE)
ARTIFACT = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"


def runner():
    folder = ROOT / ".cache" / f"apicurio-{VERSION}"
    if not (shutil.which("java") and (folder.exists() or shutil.which("mvn"))):
        missing("needs Java and Maven")
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            command = ["mvn", "-B", "-q", COPY, f"-Dartifact={ARTIFACT}"]
            subprocess.run([*command, "-DoutputDirectory=."], cwd=scratch, check=True)
            shutil.unpack_archive(next(Path(scratch).glob("*.tar.gz")), Path(scratch, "app"))
            Path(scratch, "app").rename(folder)
    return next(folder.glob("*-runner.jar"))


@pytest.fixture(scope="module")
def apicurio(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("apicurio")
    where = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    with (folder / "log").open("w") as log:
        command = [*JAVA, *where, "-jar", runner()]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    def listening():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listening, "Apicurio to start", 120)
        url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
        yield SimpleNamespace(url=url, client=lambda: SchemaRegistryClient({"url": url}))
    finally:
        process.kill()
        process.wait()


def register(apicurio, subject, text, kind, **references):
    named = [SchemaReference(name, other, 1) for other, name in references.items()]
    return apicurio.client().register_schema(subject, Schema(text, kind, named)).to_bytes(5)


def test_avro_with_a_reference_and_an_unknown_id(apicurio):
    register(apicurio, "id", json.dumps(avro_record("acme.Id", value="string")), "AVRO")
    references = [SchemaReference("acme.Id", "id", 1)]
    write = avro_writer(
        apicurio, Schema(json.dumps(avro_record(who="acme.Id")), "AVRO", references)
    )
    values = [write({"who": {"value": "a"}}), b"\0\0\1\0\0junk", b"\1" + bytes(20)]

    rows = read(values, format="avro", user="who.value", registry={"url": apicurio.url})

    assert rows == [row("a"), Reason.UNKNOWN_SCHEMA, Reason.UNKNOWN_SCHEMA]


def test_protobuf_as_text_with_a_reference(apicurio):
    register(apicurio, "person", SOURCES["acme/person.proto"], "PROTOBUF")
    text = SOURCES["acme/event.proto"]
    frame = register(apicurio, "event", text, "PROTOBUF", person="acme/person.proto")
    event = message_class(SOURCES, "acme.Event")
    values = [frame + b"\0" + event(**record).SerializeToString() for record in (FULL, SPARSE)]

    assert read(values, FIELDS, registry={"url": apicurio.url}, **SETTINGS) == ROWS


def test_protobuf_with_the_imports_that_registries_have_built_in(apicurio):
    text = """syntax = "proto3";
        import "google/protobuf/any.proto";
        import "google/type/money.proto";
        message Order {
          optional string user = 1; google.type.Money price = 2; google.protobuf.Any detail = 3;
        }"""
    order = message_class({"order.proto": text}, "Order")
    frame = register(apicurio, "order", text, "PROTOBUF")
    record = {"user": "a", "price": {"units": 3}}
    values = [frame + b"\0" + order(**record).SerializeToString()]
    values.append(protobuf_writer(apicurio, order, ORDERS)(record))

    rows = read(values, ["price.units"], format="protobuf", registry={"url": apicurio.url})

    assert rows == 2 * [row("a", MARCH, "3")]


@pytest.mark.parametrize("name", ["avro", "protobuf"])
def test_the_topics_schemas_are_held_in_advance_and_others_are_not(apicurio, monkeypatch, name):
    topic, values = f"held-{name}", []
    for number, subject in enumerate([f"{topic}-value", f"{topic}-value", f"{topic}-a.B", name]):
        text, body = json.dumps(avro_record(f"E{number}", user="string")), b"\2a"
        if name == "protobuf":
            text = f'syntax = "proto3"; message E{number} {{ string user = 1; }}'
            body = b"\0\n\1a"
        values.append(register(apicurio, subject, text, name.upper()) + body)
    decoder = decoder_of(topics=(topic,), format=name, registry={"url": apicurio.url})
    decoder.registry.prefetched.refresh({"value": name})
    assert rows_of(decoded(decoder, values).batch) == 4 * [row("a")]

    decoder.forget()

    fetch, asked = decoder.registry._fetch, []
    monkeypatch.setattr(decoder.registry, "_fetch", lambda id_: asked.append(id_) or fetch(id_))
    assert rows_of(decoded(decoder, values).batch) == 4 * [row("a")]
    assert asked == [int.from_bytes(values[3][:5])]


def test_a_wrong_path_is_not_taken_for_an_unknown_id(apicurio):
    with pytest.raises(RegistryUnavailableError, match="check its url"):
        read([b"\0\0\0\0\1\0"], format="avro", registry={"url": apicurio.url + "/x"})

"""Compiles Protobuf schemas: `.proto` text, descriptor sets, and what a registry returns."""

import base64
import importlib.resources
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

import grpc_tools
from google.protobuf import (
    descriptor_pool,
    duration_pb2,
    struct_pb2,
    timestamp_pb2,
    wrappers_pb2,
)
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from panstream.input.formats.parsing import SchemaError
from panstream.input.registry.client import Schema

_COMPILE_SECONDS = 60
_MAIN = "panstream-main.proto"
_WELL_KNOWN = [
    FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    for module in (duration_pb2, struct_pb2, timestamp_pb2, wrappers_pb2)
]


def file_schemas(path: Path) -> list[FileDescriptor]:
    """Every file of the schema. The last is the one that imports the others."""
    content = path.read_bytes()
    if path.suffix.lower() == ".proto":
        # Imports are written from the root of a source tree, which may be any folder above.
        path = path.absolute()
        return _linked(_compiled(path, path.parents))
    try:
        files = list(FileDescriptorSet.FromString(content).file)
    except DecodeError:
        files = []
    if not files:
        raise SchemaError("neither a .proto file nor a descriptor set")
    return _linked(files)


def registry_schema(schema: Schema) -> FileDescriptor:
    """Confluent's registry returns descriptors in base64 when asked to. Others return text."""
    sources = schema.references | {_MAIN: schema.text}
    try:
        files = [_decoded(name, text) for name, text in sources.items()]
    except DecodeError:
        raise SchemaError("not a Protobuf descriptor") from None
    except ValueError:
        files = _compiled_texts(sources)
    return _linked(files)[-1]


def _decoded(name: str, text: str) -> FileDescriptorProto:
    file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    file.name = name
    return file


def _compiled_texts(sources: Mapping[str, str]) -> list[FileDescriptorProto]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.items():
            relative = PurePosixPath(name)
            if relative.is_absolute() or ".." in relative.parts or not name.isprintable():
                raise SchemaError(f"it imports {name[:200]!r}, which is not a relative path")
            path = Path(folder, relative)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text.encode(errors="replace"))
            except (FileExistsError, IsADirectoryError, NotADirectoryError):
                raise SchemaError(f"it imports {name[:200]!r}, which is also a folder") from None
        return _compiled(Path(folder, _MAIN), [Path(folder)])


def _compiled(path: Path, roots: Iterable[Path]) -> list[FileDescriptorProto]:
    """In a process of its own, because protoc prints its errors rather than raising them."""
    included = importlib.resources.files(grpc_tools) / "_proto"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "descriptors")
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports"]
        command += [f"--proto_path={root}" for root in [*roots, included]]
        command += [f"--descriptor_set_out={output}", str(path)]
        try:
            run = subprocess.run(command, capture_output=True, timeout=_COMPILE_SECONDS)
        except subprocess.TimeoutExpired:
            raise TimeoutError(0, f"protoc took over {_COMPILE_SECONDS} s") from None
        if run.returncode:
            lines = run.stderr.decode(errors="replace").splitlines()
            errors = [line for line in lines if "warning" not in line.lower()]
            raise SchemaError(f"protoc says {' '.join(errors[:3])[:500]!r}")
        return list(FileDescriptorSet.FromString(output.read_bytes()).file)


def _linked(files: list[FileDescriptorProto]) -> list[FileDescriptor]:
    """A registry leaves out the imports that it has built in. Their types are read as opaque."""
    given = {file.name for file in files}
    files = [*(file for file in _WELL_KNOWN if file.name not in given), *files]
    names = {file.name for file in files}
    types = {name for file in files for name in _type_names(file)}
    for file in files:
        _check_map_entries(file)
    pool = descriptor_pool.DescriptorPool()
    try:
        for file in files:
            if not names.issuperset(file.dependency):
                _drop_missing(file, names, types)
            pool.Add(file)
        return [pool.FindFileByName(file.name) for file in files]
    except (TypeError, KeyError, ValueError) as error:
        raise SchemaError(f"not a Protobuf schema: {str(error)[:200]!r}") from None


def _check_map_entries(file: FileDescriptorProto) -> None:
    """The Protobuf runtime takes a malformed one, and then crashes the process on a record."""
    for name, message in _messages(file.message_type, ""):
        numbers = [field.number for field in message.field]
        if message.options.map_entry and (numbers != [1, 2] or name.count(".") < 2):
            raise SchemaError("not a Protobuf schema: a map's entry is malformed")


def _drop_missing(file: FileDescriptorProto, names: set[str], types: set[str]) -> None:
    file.dependency[:] = [name for name in file.dependency if name in names]
    del file.public_dependency[:], file.weak_dependency[:], file.extension[:], file.service[:]
    for _, message in _messages(file.message_type, ""):
        del message.extension[:]
        for field in message.field:
            if field.type_name.startswith(".") and field.type_name not in types:
                field.type = field.TYPE_INT32 if field.type == field.TYPE_ENUM else field.TYPE_BYTES
                field.ClearField("type_name")


def _type_names(file: FileDescriptorProto) -> Iterator[str]:
    package = f".{file.package}" if file.package else ""
    yield from (f"{package}.{enum.name}" for enum in file.enum_type)
    for name, message in _messages(file.message_type, package):
        yield name
        yield from (f"{name}.{enum.name}" for enum in message.enum_type)


def _messages(
    messages: Iterable[DescriptorProto], scope: str
) -> Iterator[tuple[str, DescriptorProto]]:
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name, message
        yield from _messages(message.nested_type, name)

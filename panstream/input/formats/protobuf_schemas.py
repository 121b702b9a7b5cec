"""Compiles Protobuf schemas: `.proto` text, descriptor sets, and what a registry returns."""

import base64
import importlib.resources
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import grpc_tools
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.types import decimal_pb2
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
from panstream.input.registry.client import RegistrySchema

_COMPILE_SECONDS = 60
_MAIN = "panstream-main.proto"
_WELL_KNOWN = [
    FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    for module in (duration_pb2, struct_pb2, timestamp_pb2, wrappers_pb2)
]
_BUILT_IN = {
    file.name: FileDescriptorProto.FromString(file.serialized_pb)
    for module in (meta_pb2, decimal_pb2)
    for file in [module.DESCRIPTOR, *module.DESCRIPTOR.dependencies]
}
_GOOGLE = Path(importlib.import_module("google.type.money_pb2").__file__ or "").parents[1]
_INCLUDED = importlib.resources.files(grpc_tools) / "_proto"
_IN_MEMORY = "/dev/shm"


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


def registry_schema(schema: RegistrySchema) -> FileDescriptor:
    return _linked(_registry_files(schema))[-1]


def as_descriptors(schema: RegistrySchema) -> RegistrySchema:
    """The same schema in a form that needs no compiler."""
    packed = {
        file.name: base64.b64encode(file.SerializeToString()).decode()
        for file in _registry_files(schema)
    }
    return RegistrySchema(schema.format, packed.pop(_MAIN), packed)


def _registry_files(schema: RegistrySchema) -> list[FileDescriptorProto]:
    # A registry returns each file as text, or in base64 if it was registered as a descriptor.
    texts, files = {}, []
    for name, source in (schema.references | {_MAIN: schema.text}).items():
        try:
            files.append(FileDescriptorProto.FromString(base64.b64decode(source, validate=True)))
            files[-1].name = name
        except DecodeError:
            raise SchemaError("not a Protobuf descriptor") from None
        except ValueError:
            texts[name] = source
    imported = {name for file in files for name in file.dependency}
    if texts or imported - {file.name for file in [*files, *_WELL_KNOWN]}:
        return _compiled_sources(texts, files)
    return files


def _compiled_sources(
    texts: Mapping[str, str], files: list[FileDescriptorProto]
) -> list[FileDescriptorProto]:
    """Compile sources with the imports that registries have built in, and so never list."""
    given = FileDescriptorSet(file=(_BUILT_IN | {file.name: file for file in files}).values())
    with _scratch_folder() as scratch:
        folder = Path(scratch, "sources")
        folder.mkdir()
        for name, text in texts.items():
            _write_source(folder, name, text)
        Path(scratch, "given").write_bytes(given.SerializeToString())
        return _compiled(
            _MAIN, [folder, f"google={_GOOGLE}"], f"--descriptor_set_in={scratch}/given"
        )


def _write_source(folder: Path, name: str, text: str) -> None:
    """Write a file without pathlib, which interns each name: Python 3.12 keeps those for ever."""
    if name.startswith("/") or ".." in name.split("/") or not name.isprintable():
        raise SchemaError(f"it imports {name[:200]!r}, which is not a relative path")
    path = f"{folder}/{name}"
    try:
        os.makedirs(path.rpartition("/")[0], exist_ok=True)  # noqa: PTH103
        with open(path, "wb") as file:  # noqa: PTH123
            file.write(text.encode(errors="replace"))
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise SchemaError(f"it imports {name[:200]!r}, which is also a folder") from None


def _compiled(
    main: Path | str, roots: Iterable[Path | str], *options: str
) -> list[FileDescriptorProto]:
    """Run protoc in a process of its own, because it prints its errors and raises none."""
    with _scratch_folder() as folder:
        output = Path(folder, "descriptors")
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports", *options]
        command += [f"--proto_path={root}" for root in [*roots, _INCLUDED]]
        command += [f"--descriptor_set_out={output}", str(main)]
        try:
            run = subprocess.run(command, capture_output=True, timeout=_COMPILE_SECONDS)
        except subprocess.TimeoutExpired:
            raise TimeoutError(0, f"protoc took over {_COMPILE_SECONDS} s") from None
        if run.returncode:
            lines = run.stderr.decode(errors="replace").splitlines()
            errors = [line for line in lines if "warning" not in line.lower()]
            raise SchemaError(f"protoc says {' '.join(errors[:3])[:500]!r}")
        return list(FileDescriptorSet.FromString(output.read_bytes()).file)


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder in memory if possible, since a disk keeps files that a record may have chosen."""
    in_memory = os.access(_IN_MEMORY, os.W_OK | os.X_OK)
    return tempfile.TemporaryDirectory(dir=_IN_MEMORY if in_memory else None)


def _linked(files: list[FileDescriptorProto]) -> list[FileDescriptor]:
    # Types from an import that a descriptor set leaves out are read as opaque.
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
    """Refuse a malformed map entry, with which the runtime would crash on a record."""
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

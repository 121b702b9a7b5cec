"""The JSON Schema of a config as it is written, made from the models that read it."""

import copy
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

import yaml
from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from panstream.config.model import Config, DaemonConfig
from panstream.config.schema import forms
from panstream.config.schema.forms import Schema

DIALECT = GenerateJsonSchema.schema_dialect


def config_schema() -> Schema:
    """For `replay`, and with a `kafka` section for `run`."""
    schema = written_schema(Config)
    needed = [
        name
        for name, field in DaemonConfig.model_fields.items()
        if field.is_required() and name not in schema["required"]
    ]
    definitions, texts = schema.pop("$defs"), descriptions()
    for path, properties in keys(schema, dict(definitions)):
        if path in texts:
            name = path.rpartition(".")[2]
            properties[name] = {"description": texts[path]} | properties[name]
    return {
        "$schema": DIALECT,
        "title": "panstream config",
        **schema,
        "if": {"required": ["kafka"]},
        "then": {"required": needed, "properties": {name: {"type": "object"} for name in needed}},
        "$defs": definitions,
    }


def descriptions() -> dict[str, str]:
    """What each key means, by its dotted path."""
    return dict(yaml.safe_load(files(__package__).joinpath("descriptions.yaml").read_bytes()))


def keys(node: Any, unseen: dict[str, Schema], prefix: str = "") -> Iterator[tuple[str, Schema]]:
    """Each key's path, with the properties that hold it. A definition is visited only once."""
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        node = unseen.pop(node["$ref"].rpartition("/")[2], {})
    for name, child in node.get("properties", {}).items():
        yield prefix + name, node["properties"]
        yield from keys(child, unseen, f"{prefix}{name}.")
    for child in (*node.get("anyOf", ()), node.get("items"), node.get("additionalProperties")):
        yield from keys(child, unseen, prefix)


def written_schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema(schema_generator=_AsWritten)


def validator_name(schema: Mapping[str, Any]) -> str | None:
    if not schema["type"].startswith("function-"):
        return None
    function = schema["function"]["function"]
    return f"{function.__module__.removeprefix('panstream.config.')}.{function.__qualname__}"


class _AsWritten(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> Schema:
        """Paths and secrets are any text. Their formats are not JSON Schema's."""
        result = super().generate_inner(schema)
        if result.get("format") in ("path", "password"):
            return {name: result[name] for name in result if name != "format"} | forms.TEXT
        return result

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        return super().str_schema(schema) | forms.TEXT

    def int_schema(self, schema: core_schema.IntSchema) -> Schema:
        return super().int_schema(schema) | forms.INTEGER

    def float_schema(self, schema: core_schema.FloatSchema) -> Schema:
        return super().float_schema(schema) | forms.NUMBER

    def bool_schema(self, schema: core_schema.BoolSchema) -> Schema:
        return dict(forms.BOOLEAN)

    def literal_schema(self, schema: core_schema.LiteralSchema) -> Schema:
        words = schema["expected"]
        return forms.one_of(*(int(word) for word in words if word.isdigit()), *words)

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> Schema:
        """Not `oneOf`: a variable in the tag's place fits several."""
        return forms.any_of(*map(self.generate_inner, schema["choices"].values()))

    def dict_schema(self, schema: core_schema.DictSchema) -> Schema:
        names = self.generate_inner(schema["keys_schema"])
        values = self.generate_inner(schema["values_schema"])
        rules = {name: rule for name, rule in names.items() if name != "type"}
        result = {"type": "object", "additionalProperties": values}
        self.update_with_validations(result, schema, self.ValidationsMapping.object)
        return result | ({"propertyNames": rules} if rules else {})

    def function_plain_schema(self, schema: core_schema.PlainValidatorFunctionSchema) -> Schema:
        return self._through(schema)

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Schema:
        return self._through(schema)

    def function_wrap_schema(self, schema: core_schema.WrapValidatorFunctionSchema) -> Schema:
        return self._through(schema)

    def function_after_schema(self, schema: core_schema.AfterValidatorFunctionSchema) -> Schema:
        if validator_name(schema) in forms.FORMS:
            return self._through(schema)
        return self.generate_inner(schema["schema"])

    def _through(self, schema: Mapping[str, Any]) -> Schema:
        name = validator_name(schema)
        if name in forms.FORMS:
            own = self.generate_inner(schema["schema"]) if "schema" in schema else {}
            return copy.deepcopy(forms.FORMS[name](own))
        if name in forms.INPUT_TYPES:
            return self.generate_inner(TypeAdapter(forms.INPUT_TYPES[name]).core_schema)
        # Pydantic declares `Any` for a plain validator that declares nothing.
        if (declared := schema.get("json_schema_input_schema")) and declared["type"] != "any":
            return self.generate_inner(declared)
        raise NotImplementedError(
            f"say what {name} accepts, in FORMS in panstream/config/schema/forms.py"
        )

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        result, default = self.generate_inner(schema["schema"]), schema.get("default")
        if "default_factory" in schema:
            return result
        if spell := forms.SPELLINGS.get(validator_name(schema["schema"]) or ""):
            return result | {"default": spell(default)}
        items = default if isinstance(default, tuple) else [default]
        if items and all(isinstance(item, str | int | float) for item in items):
            return result | {"default": self.encode_default(default)}
        return result

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        """Class names and docstrings are for developers."""
        described = super().model_schema(schema)
        return {name: described[name] for name in described if name not in ("title", "description")}

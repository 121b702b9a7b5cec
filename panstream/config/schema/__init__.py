"""The JSON Schema of a config."""

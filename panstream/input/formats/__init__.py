"""Parsers for the bytes of one record: JSON, Avro and Protobuf."""

"""Looks up the schemas of records in a schema registry."""

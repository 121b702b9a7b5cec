"""Reads files of events and tables, for `replay` and the offline tools."""

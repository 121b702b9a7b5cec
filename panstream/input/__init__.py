"""Bytes and files to batches. No error raised here quotes a record. See docs/events.md."""

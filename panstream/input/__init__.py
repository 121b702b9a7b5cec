"""Turns records and files into batches. No error quotes a record. See docs/events.md."""

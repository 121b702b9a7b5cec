"""Releases as rows, one for each estimate: in files, in Arrow and in SQL. See docs/outputs.md."""

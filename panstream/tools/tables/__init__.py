"""Whole tables in memory, from files as people save them or from Python objects."""

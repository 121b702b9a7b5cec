"""Counts files into windows, and finds what they repeat."""

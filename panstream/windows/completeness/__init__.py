"""Finds what a window lacks, from the traffic's shape, and so which flags it gets."""

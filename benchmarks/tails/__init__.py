"""Checks the intervals of the counts by k and of the PBD's distance, on real logs."""

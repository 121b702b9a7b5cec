"""Estimators of users' capped totals. Those for a keeper's sums are in `masked/capped.py`."""

"""Checkpoints, keys, locks, recovery and memory hygiene. See docs/internals/state.md."""

"""Reloads the config while the daemon runs."""

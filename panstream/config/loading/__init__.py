"""Reads a config file, and explains what is wrong with it."""

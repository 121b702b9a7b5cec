"""Plays the intruder against the real code, to put a lower bound on the privacy loss."""

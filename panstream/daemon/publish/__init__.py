"""Turns checkpointed measurements into releases, and delivers them."""

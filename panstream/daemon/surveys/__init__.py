"""Surveys of the topic: the process that reads its records again, and the owner's wait for it."""

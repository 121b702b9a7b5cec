"""Shares the budget out. The core checks every result, so a fault here costs only accuracy."""

"""The audit and the offline tools, with their commands and charts. The daemon needs none."""

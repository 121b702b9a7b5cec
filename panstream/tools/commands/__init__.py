"""The commands of the offline tools."""

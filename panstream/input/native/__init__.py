"""The fast way to read records, through the optional C kernel."""

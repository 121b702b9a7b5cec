"""`scale: sharded` without I/O: one shard's windows, what it reports, and adding reports up."""

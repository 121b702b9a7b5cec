"""`scale: sharded`: workers that each read some shards, and one that merges their sums."""

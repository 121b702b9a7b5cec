"""What shards keep in the shared state folder: their plans, and the merger's progress."""

"""The daemon's side of the keeper: what the two say to each other, and when."""

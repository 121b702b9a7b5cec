"""`panstream keeper`: holds the private keys, and answers each reading once, with noise."""

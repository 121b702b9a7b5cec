"""What the ledger costs in time and space as the years go by."""

"""Exact samplers, the release mechanism and the ledger. The proof is in docs/privacy.md."""

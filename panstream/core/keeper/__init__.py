"""Masked tables, and the arithmetic of the keeper that reads them. See ../PROOF.md."""

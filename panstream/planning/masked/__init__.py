"""Plans for masked tables: how rho is shared and paced, and how many cells each table gets."""

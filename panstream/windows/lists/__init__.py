"""Lists whose entries are found: a survey's ballots, its turn, and the choice of the entries."""

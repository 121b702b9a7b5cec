"""Makes releases from measurements, by putting each to the questions of the catalogue."""

"""`panstream init`: a first config, from a look at a sample of the events."""

"""Tells the holder of a file where its fields do not suit the config. The daemon never does."""

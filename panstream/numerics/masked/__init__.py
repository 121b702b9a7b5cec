"""The mathematics of masked tables, whose cells have no noise but do have collisions."""

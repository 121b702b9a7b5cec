"""The kinds of cell, one in each module. `sketch.py` has what they have in common."""

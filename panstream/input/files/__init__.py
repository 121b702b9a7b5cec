"""The one reader of files, for `replay` and the offline tools. `tables.py` is the way in."""

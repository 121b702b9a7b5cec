"""The sizes, shares and budget split of a window, fixed when it opens."""

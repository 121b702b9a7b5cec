"""One budget for each person and period: the circle, the terms, and what has been spent."""

"""What a de-identified table gives away. None of this is differential privacy."""

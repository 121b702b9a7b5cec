"""What several questions have in common, or share with the planner. None of it is a question."""

"""What a keeper brings and what it takes, beside no keeper and beside a trusted curator."""

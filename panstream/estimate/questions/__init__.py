"""Amounts, growth, funnels, cohorts, changes and ratios. All of it is post-processing."""

"""Fits a Poisson binomial distribution, a sum of independent coins, to events per user."""

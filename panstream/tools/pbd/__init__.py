"""Learns a Poisson binomial distribution from samples. See docs/tools/learn-pbd.md.

Only `noise` sees the samples. Every other module works on what it returns.
"""

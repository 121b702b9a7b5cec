"""Bayesian inference of true counts from noisy ones. See docs/tools/smooth.md.

It reads only what is already published, so an ordinary seeded generator is right here.
"""

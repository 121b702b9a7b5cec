"""Looks for any size, epsilon and wrong guess at which intervals cover too seldom."""

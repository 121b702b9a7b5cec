"""The mathematics that questions share: the LP, collisions, intervals and the model of noise.

All of it is post-processing of noisy sums and public plans.
"""

"""`scale: sharded`: each partition is counted by itself, and a merger adds up the noisy sums.

Each folder extends the part of panstream that it is named for.
"""

"""`panstream demo`: the real daemon, in a process of its own, over made-up traffic."""

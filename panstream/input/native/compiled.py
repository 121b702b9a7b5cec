"""This part's kernel, from kernels/input. It is missing where installing found no compiler."""

import contextlib

__all__ = ["AVAILABLE", "kernel"]

AVAILABLE = False

with contextlib.suppress(ImportError):
    import panstream.input.native._kernel as kernel

    AVAILABLE = True

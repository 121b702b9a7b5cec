"""This part's kernel, from kernels/core. It is missing where installing found no compiler."""

import contextlib

__all__ = ["AVAILABLE", "kernel"]

AVAILABLE = False

with contextlib.suppress(ImportError):
    import panstream.core._kernel as kernel

    AVAILABLE = True

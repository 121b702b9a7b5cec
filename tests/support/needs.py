"""What happens when a test needs a program that is not Python."""

import os

import pytest

QUICK_TEST = "PANSTREAM_QUICK_TEST"


def only_in_slow_tests(program):
    """Keeps `make test-quick` free of other programs, even on a machine that has them all."""
    if os.environ.get(QUICK_TEST):
        pytest.fail(f"this test uses {program}, so it must be marked slow")


def missing(reason):
    """A skip on a developer's machine, and a failure in CI, which installs everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)

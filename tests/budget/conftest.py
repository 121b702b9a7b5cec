import os

import pytest

from tests.budget.observer import Observer


@pytest.fixture(autouse=True)
def without_syncing(monkeypatch):
    """No machine fails here, and thousands of checkpoints are written."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def observer(monkeypatch):
    return Observer(monkeypatch)

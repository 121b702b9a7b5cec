import pytest

from panstream.input.registry.client import shared_registry
from tests.support.servers.registry import MockRegistry


@pytest.fixture
def registry():
    shared_registry.cache_clear()  # a port can come round again
    with MockRegistry() as server:
        yield server

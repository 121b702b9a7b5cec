import pytest

from tests.support.keeper import UNUSED, VAST, LocalKeeper
from tests.support.shards import home


class Simulated:
    """A simulated daemon and a keeper in the test's process, over several lives of the daemon."""

    def __init__(self, simulation, keeper):
        self.simulation, self.keeper = simulation, keeper

    def configure(self, queries, partitions=1, **sections):
        """The sections are as for `write_config`, and one that is None is left out."""
        self._sections = {"queries": queries, "budget": VAST, "keeper": UNUSED} | sections
        self.simulation.configure(partitions=partitions, **self._given())
        self.keeper.serve(self.simulation.context)

    def restart(self, **changes):
        """Kills the daemon, and starts it again with these sections changed."""
        self.simulation.kill()
        self._sections |= changes
        self.simulation.reconfigure(**self._given())
        self.keeper.serve(self.simulation.context)
        self.simulation.start()

    def produce(self, events):
        """Puts each event in its user's partition."""
        topic = self.simulation.topic
        for event in events:
            topic.produce([event], home(event["user"], len(topic.logs)))

    def _given(self):
        return {name: value for name, value in self._sections.items() if value is not None}


@pytest.fixture
def simulated(simulation, tmp_path):
    keeper = LocalKeeper(tmp_path / "keeper")
    yield Simulated(simulation, keeper)
    keeper.folder.close()

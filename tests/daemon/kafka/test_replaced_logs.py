"""The log changes under the daemon: a topic is recreated, or a new leader lacks records."""

import contextlib
import signal

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.core import MARCH, exact
from tests.support.daemon import write_config
from tests.support.exactly import events, incidence, users
from tests.support.servers.apache_kafka import ApacheKafka
from tests.support.servers.topics import Topic
from tests.support.system import wait_for

FRESH = {"on_missing": "start_fresh"}
# The first broker is also the controller, and holds the group's offsets. It stays up.
CLUSTER = """
broker.session.timeout.ms=3000
broker.heartbeat.interval.ms=500
replica.lag.time.max.ms=2000
unclean.leader.election.interval.ms=500
"""


@contextlib.contextmanager
def stopped(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    yield
    daemon.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("state", [{}, FRESH], ids=["fail", "start_fresh"])
def test_a_topic_that_is_recreated_and_refilled_during_a_stall(
    apache, tmp_path, start, finalize, state
):
    topic = Topic(apache, 1)
    topic.produce(events(range(100)))
    config = write_config(tmp_path, topic, [exact()], state=state)
    daemon = start(config)
    daemon.wait_records(100)

    with stopped(daemon):
        topic.delete()
        topic.create(1)
        topic.produce(events(range(100, 500)))

    if not state:
        assert daemon.exit_status() == 1
        assert "the topic was recreated or truncated" in daemon.log
        return
    daemon.wait_records(500)
    daemon.stop()
    (release,) = finalize(config)
    assert (users([release]), release["flags"]) == ([500], ["data_loss"])


@pytest.fixture
def cluster(apache, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        brokers = []
        for _ in range(3):
            folder, first = tmp_path_factory.mktemp("broker"), next(iter(brokers), None)
            brokers.append(
                stack.enter_context(ApacheKafka(folder, joining=first, properties=CLUSTER))
            )
        yield brokers


def test_three_brokers_through_leader_changes_and_an_unclean_election(
    cluster, tmp_path, start, finalize
):
    first, second, third = cluster
    topic = Topic(first, 1)
    admin = AdminClient(topic.settings)
    wait_for(lambda: len(admin.list_topics(timeout=10).brokers) == 3, "three brokers")
    topic.name += "-replicated"
    settings = {"unclean.leader.election.enable": "true"}
    replicas = [[second.node_id, third.node_id]]
    created = NewTopic(topic.name, 1, replica_assignment=replicas, config=settings)
    admin.create_topics([created])[topic.name].result(60)

    def await_leader(*in_sync):
        def settled():
            found = AdminClient(topic.settings).list_topics(timeout=10).topics.get(topic.name)
            partition = found and found.partitions[0]
            ids = [broker.node_id for broker in in_sync]
            return partition and (partition.leader, {*partition.isrs}) == (ids[0], {*ids})

        wait_for(settled, "the leader")

    # So that the group's offsets live on the first broker alone.
    admin.create_topics([NewTopic("__consumer_offsets", 1, replica_assignment=[[1]])])
    await_leader(second, third)
    query = exact(statistics=["incidence"])
    kafka = {"client": {"session_timeout_ms": 60_000}}
    config = write_config(tmp_path, topic, [query], state=FRESH, kafka=kafka)
    daemon = start(config)
    topic.produce(events(range(100)))
    daemon.wait_records(100)

    second.stop()
    topic.produce(events(range(100)))
    second.start()
    await_leader(third, second)
    topic.produce(events(range(100)))
    third.kill()
    await_leader(second)
    topic.produce(events(range(100)) + events([0], MARCH + 86_400_000))
    (release,) = daemon.wait_releases(1)
    assert (incidence(release), release["flags"]) == ({4: 100}, [])

    # The third broker lacks the last 101 records, and writes others at their offsets.
    with stopped(daemon):
        second.kill()
        third.start()
        await_leader(third)
        topic.produce(events(range(1, 301), MARCH + 86_400_000))
    daemon.wait_log("the topic was recreated or truncated")
    daemon.wait_records(401 + 600)
    daemon.stop()

    (release,) = finalize(config)
    assert (incidence(release), release["flags"]) == ({1: 301}, ["data_loss", "uncounted"])

"""The daemon's own code on a simulated topic: when a survey runs, and what survives a failure."""

import asyncio
import shutil

import pytest

from panstream.core.names import Role, role_of
from panstream.daemon.poller import Poller
from panstream.daemon.source import Extent
from panstream.daemon.surveys import rereading
from panstream.daemon.surveys.rereading import Outcome, newest, take_surveys
from panstream.state.receipt import from_metadata
from panstream.windows.lists.ballots import BallotBox
from panstream.windows.partitions import Partition
from tests.support.core import DAY, HOUR, MARCH
from tests.support.keeper import UNUSED, LocalKeeper, registrations
from tests.support.lists import VAST, entries, top, visits
from tests.support.shards import home

FIRST = MARCH - 30 * DAY
MODES = {
    "single": {},
    "keeper": {"keeper": UNUSED},
    "sharded": {"kafka": {"scale": "sharded"}},
    "sharded with a keeper": {"kafka": {"scale": "sharded"}, "keeper": UNUSED},
}


class Site:
    """A daemon whose surveys run in this process. `before_survey` may fail one, or stall it."""

    def __init__(self, simulation, keeper, sections):
        self.simulation, self.keeper = simulation, keeper
        self.sections, self.jobs = {"budget": VAST, "queries": [top()]} | sections, []
        self.topic = simulation.configure(partitions=2, **self.sections)

    async def before_survey(self, job):
        return None

    async def survey(self, job):
        self.jobs.append(job)
        if outcome := await self.before_survey(job):
            return outcome
        poller = Poller(self.simulation.source_of(self.topic), job.config.kafka, self.topic.clock)
        return await take_surveys(job, poller, self.topic.clock.monotonic() + 8)

    def start(self, **changes):
        self.simulation.kill()
        self.sections |= changes
        self.simulation.reconfigure(**self.sections)
        self.keeper.serve(self.simulation.context)
        self.simulation.context.survey = self.survey
        self.simulation.start()

    def send(self, day, **visitors):
        for event in visits(FIRST + day * DAY + HOUR, **visitors):
            self.topic.produce([event], home(event["user"], 2))

    def live(self, day, **visitors):
        read = self.simulation.context.status.tally.records
        self.send(day, **visitors)
        self.simulation.wait_records(read + sum(visitors.values()))
        self.simulation.sleep(3)

    def finalize(self):
        self.simulation.stop()
        self.start(finalize=True)
        self.simulation.sleep(10)
        return entries(self.simulation.releases)

    @property
    def surveys_paid(self):
        """By the receipts that Kafka has."""
        receipts = filter(None, (from_metadata(c.metadata) for c in self.topic.commits.values()))
        charges = (receipt.ledger.spending.charges for receipt in receipts)
        return max(sum(c.count for c in own if role_of(c.query) is Role.SURVEY) for own in charges)


@pytest.fixture(params=MODES)
def site(request, simulation, tmp_path):
    keeper = LocalKeeper(tmp_path / "keeper")
    yield Site(simulation, keeper, MODES[request.param])
    keeper.folder.close()


def test_each_window_has_the_largest_values_that_are_known_when_it_opens(site):
    site.start()
    site.live(0, home=100, docs=60, blog=40, jobs=20, secret=1)
    site.live(1, home=100, docs=60, blog=40, launch=200)
    site.live(2, home=100, docs=60, launch=200)

    assert site.finalize() == [
        {"home": 100, "docs": 60, "blog": 40},
        *[{"launch": 200, "home": 100, "docs": 60}] * 2,
    ]
    assert len(site.jobs) == site.surveys_paid == 3
    assert {item["top"] for item in site.simulation.releases} == {3}
    assert "secret" not in "".join(
        path.read_text(errors="replace") for path in site.simulation.folder.rglob("*.json*")
    )


def test_the_charge_is_in_kafka_before_a_survey_and_no_window_has_opened(site):
    seen = []

    async def look(job):
        seen.append((site.surveys_paid, registrations(site.keeper.path)))

    site.before_survey = look
    site.start()
    site.live(0, home=30)

    assert seen == [(1, 0)]
    ((survey,),) = (job.surveys for job in site.jobs)
    assert (survey.start_ms, survey.end_ms) == (FIRST - DAY, FIRST + DAY)


def test_a_failed_survey_is_not_repeated_and_the_known_values_stay(site, caplog):
    async def fail(job):
        return Outcome.failure(job, "it broke")

    site.start()
    site.live(0, home=100, docs=60)
    site.before_survey = fail
    for day in range(1, 5):
        site.live(day, home=100, docs=60, launch=200)

    assert site.simulation.context.status.survey_failures == 4
    assert site.finalize() == [{"home": 100, "docs": 60}] * 5
    assert len(site.jobs) == 5
    assert "the known values stay: it broke" in caplog.text


def test_a_crash_during_a_survey_leaves_the_window_no_second_one(site, caplog):
    async def hang(job):
        await asyncio.sleep(1000)

    site.start()
    site.live(0, home=100)
    site.before_survey = hang
    site.send(1, home=100, launch=200)
    site.simulation.wait(lambda: len(site.jobs) == 2)
    site.start()

    assert site.simulation.wait_records(300) < 15
    assert site.simulation.metric("panstream_survey_failures_total") == 1
    assert caplog.text.count("the daemon that ran it stopped") == 1
    assert site.finalize() == [{"home": 100}] * 2
    assert len(site.jobs) == site.surveys_paid == 2


def test_a_lost_folder_buys_no_second_survey(site):
    site.start(state={"on_missing": "start_fresh"})
    site.live(0, secret=1)
    site.simulation.stop()
    site.simulation.kill()
    if site.simulation.context.config.kafka.sharded:
        for shard in "01":
            shutil.rmtree(site.simulation.folder / "state/shards" / shard)
    else:
        shutil.rmtree(site.simulation.folder / "state")
    site.start()
    site.live(0, home=100)

    assert len(site.jobs) == site.surveys_paid == 1


def test_a_list_with_no_value_waits_for_the_next_window_and_holds_up_nothing(site, caplog):
    site.start(queries=[top(), top(name="all") | {"group_by": None}])
    site.live(0, secret=1)
    site.live(0, home=100)
    site.live(1, home=50)

    assert site.finalize() == [{"home": 50}]
    assert entries(site.simulation.releases, "all") == [{"total": 100}, {"total": 50}]
    assert "has no list, since no survey has found a value yet" in caplog.text
    assert site.simulation.context.status.skipped_windows == 0


def test_lists_that_open_together_share_one_reading_and_each_has_its_filter(site):
    docs = top(name="docs", where={"url": {"like": "*/docs*"}})
    site.start(queries=[top(1, group_by={"other": True, "total": True}), docs])
    site.live(0, home=100, docs=60, blog=30)

    assert site.finalize() == [{"home": 100, "other": 90, "total": 190}]
    assert entries(site.simulation.releases, "docs") == [{"docs": 60}]
    assert [len(job.surveys) for job in site.jobs] == [2]


@pytest.mark.parametrize(("edit", "kept"), [({"count": 2}, True), ({"as": "lower"}, False)])
def test_known_values_outlast_an_edit_unless_it_changes_their_meaning(site, edit, kept):
    async def find_nothing(job):
        return Outcome([{}])

    site.start()
    site.live(0, home=100)
    site.simulation.stop()
    site.before_survey, query = find_nothing, top()
    query["group_by"]["top"] |= edit
    site.start(queries=[query])
    site.live(1, home=50)

    assert site.finalize() == [{"home": 100}, *[{"home": 50}] * kept]


def test_only_events_of_the_span_vote(site):
    site.start()
    site.send(0, home=30)
    site.send(2, launch=200)
    site.simulation.wait_records(230)

    assert site.finalize()[0] == {"home": 30}


@pytest.mark.parametrize(("seconds", "found"), [(7, [{"home": 100, "docs": 60}]), (9, [])])
def test_records_that_are_slow_to_decode_leave_the_sample_whole_or_fail_the_survey(
    site, monkeypatch, seconds, found
):
    add, delays = BallotBox.add, [seconds]

    def slowly(box, batch):
        site.topic.clock.elapsed += delays.pop() if delays else 0
        add(box, batch)

    monkeypatch.setattr(BallotBox, "add", slowly)
    monkeypatch.setattr(rereading, "_AT_ONCE", 2)
    site.start()
    site.live(0, home=100, docs=60)

    assert site.finalize() == found


def test_a_survey_reads_the_newest_records_or_in_a_backlog_the_next_ones():
    a, b, most = Partition("t", 0), Partition("t", 1), 1000
    extents = {a: Extent(100, 100 + 3 * most), b: Extent(0, most)}

    assert newest(extents, {a: 100 + 3 * most, b: most - 5}, most) == {
        a: (100 + 3 * most - 3 * most // 4, 100 + 3 * most),
        b: (most - most // 4, most),
    }
    assert newest(extents, {a: 500}, most) == {a: (500, 500 + 3 * most // 4), b: (0, most // 4)}
    assert newest({a: Extent(7, 7), b: Extent(3, 9)}, {a: 0}, most) == {a: (7, 7), b: (3, 9)}

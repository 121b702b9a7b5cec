"""Lists in `replay`, `backfill` and the Python API, whose surveys see each window's own records."""

import json

import pyarrow as pa
import pytest
import yaml

from panstream import run_config
from panstream.config.loading.loader import load_as_written, with_state
from panstream.core.names import Role, role_of
from panstream.state.store import Store
from tests.support.core import DAY, HOUR, MARCH
from tests.support.daemon import json_lines, panstream
from tests.support.inputs.files import as_csv
from tests.support.keeper import UNUSED, KeeperProcess
from tests.support.lists import VAST, entries, top, visits

pytestmark = pytest.mark.slow


def day(number, **visitors):
    rows = visits(**visitors)
    return [
        row | {"time": MARCH + number * DAY + n * DAY // len(rows)} for n, row in enumerate(rows)
    ]


DAYS = day(0, home=100, docs=60, blog=40, jobs=20) + day(1, home=100, launch=200, jobs=50, blog=20)
LISTS = [{"home": 100, "docs": 60, "blog": 40}, {"launch": 200, "home": 100, "jobs": 50}]


def settings(*queries, **sections):
    events = {"user": "user", "time": "time"}
    return {"events": events, "budget": VAST, "queries": list(queries) or [top()]} | sections


def run(folder, command, config, rows, *arguments):
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    path = folder / f"{len(rows)}.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    done = panstream(command, folder / "config.yaml", path, *arguments)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def replayed(config, rows):
    return [json.loads(item.to_json()) for item in run_config(config, pa.Table.from_pylist(rows))]


@pytest.mark.parametrize("sections", [{}, {"keeper": UNUSED}], ids=["alone", "keeper"])
def test_a_file_a_pipe_and_a_table_give_each_window_its_own_list(tmp_path, sections):
    config = settings(**sections)
    from_file = run(tmp_path, "replay", config, DAYS[::-1])
    piped = panstream("replay", tmp_path / "config.yaml", "-", input=as_csv(DAYS))

    assert entries(json_lines(from_file.stdout)) == entries(json_lines(piped.stdout)) == LISTS
    assert entries(replayed(config, DAYS)) == LISTS


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"window": "all"}, [{"launch": 200}]),
        ({"window": {"start": "2026-03-01", "end": "2026-03-02"}}, [{"home": 100}]),
        ({"window": "2d", "slide": "1d"}, [{"home": 100}, {"launch": 200}, {"launch": 200}]),
    ],
)
def test_every_kind_of_window_can_have_a_list(window, expected):
    assert entries(replayed(settings(top(1, **window)), DAYS)) == expected


def test_one_users_value_in_a_million_records_is_never_named(tmp_path):
    config, path = tmp_path / "config.yaml", tmp_path / "events.csv"
    config.write_text(yaml.safe_dump(settings(state={"dir": "state"})))
    path.write_bytes(as_csv(day(0, home=500)) + f"ann,{MARCH + HOUR},/secret\r\n".encode() * 10**6)

    done = panstream("backfill", config, path, "--finalize", "--force")

    assert entries(json_lines(done.stdout)) == [{"home": 500}]
    assert "secret" not in done.stdout + done.stderr + repr(stored(tmp_path))


def stored(folder):
    path = folder / "config.yaml"
    return Store(with_state(load_as_written(path), path).state).load().manifest


def surveys_paid(manifest):
    return sum(c.count for c in manifest.ledger.spending.charges if role_of(c.query) is Role.SURVEY)


def test_a_backfill_keeps_its_list_for_the_next_one(tmp_path):
    config = settings(state={"dir": "state"})
    # The second day opens on one record, in which no survey finds anything.
    first = run(tmp_path, "backfill", config, DAYS[:221], "--force")
    second = run(tmp_path, "backfill", config, DAYS[221:], "--force", "--finalize")

    releases = json_lines(first.stdout + second.stdout)
    assert entries(releases) == [LISTS[0], {"home": 100, "docs": 0, "blog": 20}]
    assert surveys_paid(stored(tmp_path)) == 2


def test_a_long_backfill_is_not_held_to_the_release_from_before_it(tmp_path):
    config = settings(top(1), state={"dir": "state"})
    run(tmp_path, "backfill", config, day(0, old=300) + day(1, old=300), "--force")
    later = [row for n in range(2, 7) for row in day(n, **{f"v{n}": 100})]

    done = run(tmp_path, "backfill", config, later, "--force", "--finalize")

    assert entries(json_lines(done.stdout))[1:] == [{f"v{n}": 100} for n in range(2, 7)]


def test_an_entry_without_amounts_is_not_flagged_beside_one_that_has_them():
    rows = [row | {"price": 5 * ("cart" in row["url"])} for row in day(0, blog=300, cart=300)]
    query = top(statistics=["distinct_users", "amount"], amount={"field": "price", "cap": 10})

    releases = replayed(settings(query, keeper=UNUSED), rows)

    totals = {item["group"]["url"]: item["amount"]["total"]["value"] for item in releases}
    assert totals == pytest.approx({"/blog": 0, "/cart": 1500}, abs=20)
    assert [item["flags"] for item in releases] == [[], []]


def test_a_backfill_commits_its_surveys_before_the_keeper_hears_of_a_window(tmp_path):
    with KeeperProcess(tmp_path) as keeper:
        config = settings(top(grace="1h"), state={"dir": "state"}, keeper=keeper.section)
        keeper.stop()
        failed = run(tmp_path, "backfill", config, DAYS, "--force")
        after_failure = stored(tmp_path)
        keeper.start()
        done = run(tmp_path, "backfill", config, DAYS, "--force", "--finalize")

    assert (failed.returncode, failed.stdout, after_failure.windows) == (1, "", ())
    assert entries(json_lines(done.stdout)) == LISTS
    assert surveys_paid(after_failure) == surveys_paid(stored(tmp_path)) == 2
    assert after_failure.surveyed == stored(tmp_path).surveyed


@pytest.mark.parametrize(
    ("listed", "url", "advice"),
    [
        ({"field": "url"}, "/a?v=1", "Give the list `as: path`"),
        ({"field": "url", "as": "host"}, "/a", "holds no URL with a host"),
        ({"field": "url"}, {"path": "/a"}, "holds lists or objects"),
        ({"field": "link"}, "/a", "no record has a value in the field 'link'"),
    ],
)
def test_a_field_that_cannot_give_a_list_is_pointed_out(tmp_path, listed, url, advice):
    config = settings(top(group_by={"top": listed}))

    done = run(tmp_path, "replay", config, [{"user": "ann", "time": MARCH, "url": url}])

    assert advice in done.stderr
    assert (done.stdout, "has no list" in done.stderr) == ("", True)

"""The offline tools, as commands."""

import csv
import json

import numpy as np
import pytest
import yaml

from tests.report.browser import PHONE, Visit, chromium
from tests.report.plots import Plot
from tests.report.samples import SCRIPT, release
from tests.support.daemon import json_lines, panstream
from tests.support.terminal import on_a_terminal
from tests.tools.event_releases import event_release

SALARIES = "Name,Age,Salary\n" + "".join(
    f"person {age},{age},{salary}M\n"
    for age, salary in zip(
        [29, 22, 27, 43, 52, 47, 30, 36, 32], [3, 4, 5, 6, 11, 8, 7, 9, 10], strict=True
    )
)


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="input"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return saved


def lines_of(releases):
    return "".join(f"{item.to_json()}\n" for item in releases)


@pytest.mark.slow
def test_learn_pbd_prints_the_object_of_a_release(saved):
    counts = np.random.default_rng(0).binomial(400, 0.3, 20_000)
    path = saved("id;Visits\n" + "".join(f"u{at};{count}\n" for at, count in enumerate(counts)))
    arguments = ["learn-pbd", path, "--column", "visits", "--trials", 400, "--epsilon", 1]

    result = panstream(*arguments)

    (pbd,) = json_lines(result.stdout)
    assert pbd.keys() >= {"form", "mean", "variance", "probabilities", "pmf", "distance", "fits"}
    assert pbd["mean"] == pytest.approx(120, abs=1)
    assert "another run costs that again" in result.stderr
    assert "probability" in on_a_terminal(*arguments)


@pytest.mark.parametrize("last", ["7", "7,0"])
def test_in_learn_pbd_no_cell_decides_how_the_others_are_read(saved, last):
    path = saved("id\tvisits\n" + "u\t2.000\n" * 50 + f"u\t{last}\n")

    result = panstream("learn-pbd", path, "--column", "visits", "--trials", 4000, "--epsilon", 1)

    assert (result.returncode, "row 1: not a whole number" in result.stderr) == (1, True)


@pytest.mark.slow
def test_learn_pbd_marks_a_window_in_releases(saved):
    path = saved(
        lines_of(release(day, 1000 + 7 * (day % 5) + 400 * (day == 9)) for day in range(30))
    )

    (result,) = json_lines(panstream("learn-pbd", path).stdout)

    assert [item["window"]["start"] for item in result["unusual"]] == ["2026-03-10T00:00:00Z"]
    assert "2026-03-10T00:00:00Z" in on_a_terminal("learn-pbd", path)


def test_smooth_reads_releases_and_draws_names_as_text(saved, tmp_path):
    groups = [{"country": SCRIPT}, {"country": "NO"}]
    releases = [event_release(step, step - 3, group=item) for step in range(12) for item in groups]
    page = tmp_path / "plot.html"

    path = saved(lines_of(releases[1:] + releases[5:9]))
    result = panstream("smooth", path, "--iterations", 40, "--plot", page)

    cells = json_lines(result.stdout)
    assert len(cells) == 24
    assert [cell["group"] for cell in cells if cell["noisy_count"] is None] == groups[:1]
    assert "R-hat" in result.stderr
    with chromium() as browser:
        visit = Visit(browser, page.as_uri(), PHONE)
        assert set(visit.texts("h3")) == {SCRIPT, "NO"}
        assert visit.messages == visit.requests == visit.overflowing() == []


def test_smooth_marks_partial_steps_and_names_them_by_their_own_clock(saved, tmp_path):
    window = {"start": "2026-02-28T15:00:00Z", "end": "2026-03-01T15:00:00Z"}
    window["timezone"] = "Asia/Tokyo"
    releases = [event_release(step, 900, window=window) for step in range(3)]
    releases.append(event_release(3, 1, window=window, flags=["partial"]))
    page = tmp_path / "plot.html"

    result = panstream("smooth", saved(lines_of(releases)), "--iterations", 40, "--plot", page)

    assert [cell["partial"] for cell in json_lines(result.stdout)] == [False, False, False, True]
    with chromium() as browser:
        plot = Plot(Visit(browser, page.as_uri()).page.locator("figure"))
        assert (len(plot.steps()), len(plot.points("partial"))) == (3, 1)
        first, last = plot.tooltip("Home"), plot.tooltip("End")
    assert (first[0], first[-1]) == ("1 Mar 2026 09:00 (Asia/Tokyo)", "noisy 900")
    assert last[-1] == "partial window, so it may be too low"


@pytest.mark.slow
def test_smooth_reads_a_matrix(saved):
    path = saved("country,w1,w2\nDE,900,-2\n[red]NO,,40\n")
    arguments = ["smooth", path, "--noise-rate", 9, "--noise-rate", 2, "--iterations", 100]

    cells = json_lines(panstream(*arguments).stdout)

    assert [(cell["step"], cell["noisy_count"]) for cell in cells[:2]] == [("w1", 900), ("w2", -2)]
    assert cells[0]["mean"] == pytest.approx(900, abs=1)
    assert "[red]NO" in on_a_terminal(*arguments)


@pytest.mark.slow
def test_learn_rule_from_a_table_and_from_the_releases_of_its_own_groups(saved):
    random = np.random.default_rng(0)
    plans, mobile = random.choice(["free", "pro"], 20_000), random.random(20_000) < 0.5
    rows = zip(plans, mobile, (plans == "free") & mobile, strict=True)
    table = saved(
        "id,plan,mobile,left\n"
        + "".join(f"{at},{a},{b},{c}\n" for at, (a, b, c) in enumerate(rows))
    )
    options = ["--label", "left", "--features", "plan=pro,mobile"]
    query = {"name": "q", "window": "all", "epsilon": 20, "statistics": ["distinct_users"]}
    query |= yaml.safe_load(panstream("learn-rule", "--print-groups", *options).stdout)
    config = {"events": {"user": "id"}, "queries": [query | {"expected_users": 20_000}]}
    releases = panstream("replay", saved(yaml.safe_dump(config), "config.yaml"), table).stdout

    from_table = panstream("learn-rule", table, *options, "--epsilon", 1)
    from_releases = panstream("learn-rule", "-", "--label", "left", input=releases)

    for result in (from_table, from_releases):
        assert json.loads(result.stdout)["conditions"] == {"plan=pro": False, "mobile": True}
    assert "left: !plan=pro & mobile" in on_a_terminal(
        "learn-rule", table, *options, "--epsilon", 1
    )


@pytest.mark.slow
def test_anonymity_links_and_generalises(saved, tmp_path):
    path, output = saved(SALARIES), tmp_path / "out.csv"
    arguments = ["anonymity", path, "--quasi", "age", "--sensitive", "salary"]

    raw = panstream(*arguments, "--link", saved("name,age\nAlice,22\nBob,99\n", "other"))
    blurred = json.loads(panstream(*arguments, "--generalise", 4, "-o", output).stdout)

    assert "none of these measures is differential privacy" in raw.stderr
    assert (json.loads(raw.stdout)["k"], json.loads(raw.stdout)["link"]["reidentified"]) == (1, 1)
    assert output.read_text().splitlines()[:2] == ["age,salary", '"[22, 30]",3M']
    assert json.loads(panstream(*arguments[:1], output, *arguments[2:]).stdout) == blurred
    assert blurred["k"] == 4
    assert "rows in the smallest group" in on_a_terminal(*arguments)


def test_a_written_cell_is_never_a_formula(saved, tmp_path):
    path, output = saved("a,b\n-1,=1+1\n-1,-2+3\n-1,@x\n"), tmp_path / "out.csv"

    panstream(
        "anonymity", path, "--quasi", "a", "--sensitive", "b", "--generalise", 2, "-o", output
    )

    rows = list(csv.reader(output.read_text().splitlines()))
    assert rows[1:] == [["-1", "'-2+3"], ["-1", "'=1+1"], ["-1", "'@x"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("learn-pbd FILE", 2, "needs --trials and --epsilon"),
        ("learn-pbd FILE --trials 9 --epsilon 1", 2, "has 3 columns; name one"),
        ("learn-pbd FILE --trials 9 --epsilon 1 --column name", 1, "row 1: not a whole number"),
        ("smooth FILE", 2, "--noise-rate"),
        ("smooth FILE --noise-rate 0", 2, "0.0 is not at least"),
        ("learn-rule FILE --label age --features name --epsilon 1", 1, "with Age=VALUE"),
        ("anonymity FILE --quasi zip", 1, "there is no column 'zip'"),
        ("anonymity FILE --quasi age --generalise 2 -o FILE", 2, "is an input"),
    ],
)
def test_mistakes_are_named_and_no_cell_is_quoted(saved, command, status, message):
    path = saved(SALARIES)

    result = panstream(*(path if word == "FILE" else word for word in command.split()))

    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert "person" not in result.stderr


def test_a_stray_word_among_numbers_is_pointed_out(saved):
    path = saved(SALARIES.replace("M", "").replace(",11", ",ask HR"))

    result = panstream("anonymity", path, "--quasi", "age", "--sensitive", "salary")

    assert "not every cell of 'salary' is a number" in result.stderr


def test_a_row_of_totals_is_no_group(saved):
    result = panstream("smooth", saved("g,a,b\nx,1,\ny,3,4\nTotal,4,4\n"), "--noise-rate", 1)

    assert "the last row adds up the others" in result.stderr

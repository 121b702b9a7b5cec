import re
import uuid

import numpy as np
import pytest

import panstream
from tests.support.system import ROOT

EXACT = {"epsilon": 100, "expected_users": 100, "universe_size": 100, "dense_ids": True}


@pytest.fixture
def exact():
    with pytest.warns(UserWarning, match="epsilon: 100 is above 10"):
        return panstream.Query(statistics=["incidence"], max_count=4, **EXACT)


def test_ids_come_in_any_container_and_spelling(exact):
    exact.add(np.array([1, 2, 3]))
    exact.add(str(user) for user in (2, 3))
    exact.add([3.0, b"4", None, float("nan"), "", 500])

    assert [item.value for item in exact.release().incidence] == [2, 1, 1, 0]


def test_a_uuid_is_its_text():
    ids = [uuid.UUID(int=number) for number in range(1, 2001)]
    query = panstream.Query(epsilon=8, expected_users=2000, statistics=["distinct_users"])
    query.add(ids)
    query.add(map(str, ids))

    assert query.release().distinct_users.value == pytest.approx(2000, abs=150)


def test_a_query_is_released_once():
    query, other = (panstream.Query(epsilon=1, expected_users=1000) for _ in range(2))
    query.add(range(1000))
    other.add(range(1000))

    release = query.release()

    assert query.release() == release
    assert other.release().incidence != release.incidence
    assert panstream.Release.from_json(release.to_json()) == release
    with pytest.raises(panstream.PanstreamError, match="has been released"):
        query.add([1])


@pytest.mark.parametrize("ids", ["one id", [("a", 1)], [True]])
def test_what_is_not_a_list_of_ids_is_refused(exact, ids):
    with pytest.raises(TypeError):
        exact.add(ids)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"epsilon": 0}, "epsilon: 0 is not above 0"), ({"dense_ids": True}, "needs a universe_size")],
)
def test_bad_arguments_are_named(settings, message):
    with pytest.raises(panstream.ConfigError, match=message):
        panstream.Query(**{"epsilon": 1, "expected_users": 10} | settings)


def test_every_public_name_is_there_and_documented():
    page = (ROOT / "docs/python.md").read_text()

    for name in panstream.__all__:
        assert getattr(panstream, name).__name__ == name
        assert f"`{name}" in page


@pytest.mark.parametrize(
    "page",
    [
        "docs/python.md",
        *(f"docs/tools/{name}.md" for name in ("learn-pbd", "smooth", "learn-rule", "anonymity")),
    ],
)
def test_the_documented_example_runs(page, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)

    exec(code, {})

    assert capsys.readouterr().out

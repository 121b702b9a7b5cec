from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance

import panstream
from panstream.tools.anonymity import between_numbers

SALARIES = {
    "age": ["22-29"] * 3 + ["43-52"] * 3 + ["30-36"] * 3,
    "salary": [f"{millions}M" for millions in (3, 4, 5, 6, 11, 8, 7, 9, 10)],
}
ROWS = st.lists(
    st.tuples(st.integers(0, 4), st.sampled_from(["a", "b", "c", None]), st.integers(-5, 30)),
    min_size=1,
    max_size=60,
)


def table_of(rows):
    return dict(zip(["x", "y", "secret"], zip(*rows, strict=True), strict=True))


def test_the_salary_table():
    result = panstream.anonymity(SALARIES, ["age"], "salary")

    assert (result.k, result.l, result.emd, result.emd_normalised) == (3, 3, 3, 3 / 8)
    assert (result.unique_share, result.emd_over) == (0, "numbers")


def test_a_group_that_is_spread_out_is_close():
    salaries = np.arange(3.0, 12)

    assert between_numbers(np.isin(salaries, [3, 8, 11]) * 1, salaries)[1] == pytest.approx(1)


@given(ROWS)
def test_the_measures_match_their_definitions(rows):
    groups = {
        row[:2]: [other[2] for other in rows if other[:2] == row[:2]] for row in rows
    }.values()
    everyone = [row[2] for row in rows]

    def variation(group):
        gaps = (group.count(x) / len(group) - everyone.count(x) / len(rows) for x in set(everyone))
        return sum(map(abs, gaps)) / 2

    result = panstream.anonymity(table_of(rows), ["x", "y"], "secret")
    by_category = panstream.anonymity(table_of(rows), ["x", "y"], "secret", categorical=True)

    assert result.k == min(map(len, groups))
    assert result.l == min(len(group) // max(Counter(group).values()) for group in groups)
    assert result.unique_share == sum(len(group) == 1 for group in groups) / len(rows)
    farthest = max(wasserstein_distance(group, everyone) for group in groups)
    assert result.emd == pytest.approx(farthest, abs=1e-7)
    assert by_category.emd == pytest.approx(max(map(variation, groups)), abs=1e-7)


def test_a_join_on_the_columns_in_common():
    export = {
        "age": [20, 25, 25, 30, 30, 35, 40],
        "town": ["Oslo"] * 7,
        "sex": list("mfmfmfm"),
        "ill": [1, 1, 1, 0, 1, 1, 0],
    }
    # 20 is one to one; the 25s share a secret; the 30s do not; two people are 35; nobody is 40.
    public = {"Age": ["20.00", 25, 25, 30, 35, 35], "town": ["OSLO"] * 6}

    link = panstream.anonymity(export, ["age", "town", "sex"], "ill", link=public).link

    assert link.columns == ["age", "town"]
    assert (link.matched, link.reidentified, link.disclosed) == (6, 1, 3)


@given(ROWS, st.integers(1, 10))
def test_a_generalised_table_is_k_anonymous_and_hides_the_order(rows, k):
    k = min(k, len(rows))

    result = panstream.generalise(
        table_of(rows) | {"name": range(len(rows))}, ["x", "y"], "secret", k=k
    )

    assert list(result) == ["x", "y", "secret"]
    assert min(Counter(zip(result["x"], result["y"], strict=True)).values()) >= k
    assert sorted(map(int, result["secret"])) == sorted(row[2] for row in rows)
    assert panstream.generalise(table_of(rows[::-1]), ["x", "y"], "secret", k=k) == result


def test_the_ranges_are_true_and_no_wider_than_needed():
    points = np.random.default_rng(0).normal(size=(2000, 2)).round(4)
    table = {"x": points[:, 0], "y": points[:, 1], "row": range(2000)}

    result = panstream.generalise(table, ["x", "y"], "row", k=10)

    assert max(Counter(zip(result["x"], result["y"], strict=True)).values()) < 22
    for label, row in zip(result["x"], result["row"], strict=True):
        low, high = map(float, label.strip("[]").split(","))
        assert low <= points[int(row), 0] <= high


def test_k_cannot_pass_the_rows():
    with pytest.raises(panstream.ConfigError, match="k: 10 is not a whole number from 1 to 9"):
        panstream.generalise(SALARIES, ["age"], k=10)

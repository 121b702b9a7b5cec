"""What a release of the MovieTweetings log must show. Each bound is over 5 standard errors wide."""

FILE = "movietweetings.csv.gz"
ROWS = 141_695
EVENTS = {"user": "user_id", "time": "timestamp"}
QUERY = {
    "name": "raters",
    "window": {"start": "2013-01-01", "end": "2014-01-01"},
    "epsilon": 4,
    "expected_users": 20_000,
}


def check(release):
    assert abs(release["distinct_users"]["value"] / 21_081 - 1) < 0.06
    assert abs(release["incidence"][0]["value"] - 9154) < 1500
    assert abs(release["cropped_mean"]["value"] / 2.65 - 1) < 0.12
    assert release["pbd"]["fits"] is False
    assert release["pbd"]["mixture"]["distance"] < release["pbd"]["distance"]
    assert release["final"] is True
    assert release["flags"] == ["partial"]  # the log begins at the end of February

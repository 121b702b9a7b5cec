"""Each config in configs/, as it stands, over events whose answers are known."""

import json

import pytest

from tests.support.daemon import json_lines, panstream
from tests.support.system import ROOT

pytestmark = pytest.mark.slow


def replay(name, records):
    text = "".join(json.dumps(record) + "\n" for record in records)
    run = panstream("replay", ROOT / "configs" / name, "-", input=text)
    assert run.returncode == 0, run.stderr
    return json_lines(run.stdout)


def near(estimate, truth):
    """Within six standard errors, and those small enough to tell the truth from none or double."""
    reach = 3 * (estimate["high"] - estimate["value"])
    return abs(estimate["value"] - truth) < reach < truth


def segment(number, day, **fields):
    known = {"userId": f"u{number}"} if day > 2 else {}  # They log in on the third.
    time = f"2026-03-{day:02d}T12:00:00.000Z"
    return {"type": "track", "anonymousId": f"a{number}", "timestamp": time} | known | fields


def test_active_users():
    records = [segment(number, 2) for number in range(60_000)]
    records += [segment(number, 3, type="page") for number in range(30_000, 90_000)]
    records += [segment(number, 3, type="identify") for number in range(100_000, 200_000)]

    releases = replay("active-users.yaml", records)

    found = {(item["query"], item["window"]["start"][:10]): item for item in releases}
    truth = {
        ("daily", "2026-03-02"): 60_000,
        ("daily", "2026-03-03"): 60_000,
        ("weekly", "2026-03-02"): 90_000,
        ("monthly", "2026-03-01"): 90_000,
    }
    assert found.keys() == truth.keys()
    assert all(near(found[key]["distinct_users"], users) for key, users in truth.items())


def test_feature_adoption():
    records = [segment(number, 2, event="Search Performed") for number in range(100_000)]
    records += [segment(number, 3, event="Data Downloaded") for number in range(80_000, 120_000)]
    records += [
        segment(number, 4, event="File Uploaded", properties={"megabytes": number % 200})
        for number in range(60_000)
    ]

    releases = replay("feature-adoption.yaml", records)

    found = {"".join(item["group"].values()): item["distinct_users"] for item in releases}
    truth = {"search": 100_000, "export": 40_000, "large upload": 30_000, "": 120_000}
    assert found.keys() == truth.keys()
    assert all(near(found[name], users) for name, users in truth.items())


def test_campaign():
    seen = {"campaign": "spring", "kind": "impression", "timestamp": "2026-03-10T12:00:00Z"}
    records = [seen | {"device_id": number % 150_000} for number in range(200_000)]
    for odd in [{"viewable": False}, {"timestamp": "2026-03-31T22:30:00Z"}]:  # April in Berlin
        records += [seen | odd | {"device_id": -number} for number in range(50_000)]

    (release,) = replay("campaign.yaml", records)

    assert release["window"] == {
        "start": "2026-02-28T23:00:00Z",
        "end": "2026-03-31T22:00:00Z",
        "timezone": "Europe/Berlin",
    }
    assert near(release["distinct_users"], 150_000)
    assert near(release["incidence"][0], 100_000)
    assert near(release["incidence"][1], 50_000)


def test_shop():
    def events(event, users, **fields):
        at = {"event": event, "timestamp": "2026-03-10T12:00:00Z"} | fields
        return [at | {"customer_id": user} for user in range(users)]

    records = events("product_viewed", 100_000) + events("added_to_cart", 40_000)

    releases = replay("shop.yaml", records + events("order_paid", 20_000, total=120))

    found = {(item["query"], *item["group"].values()): item for item in releases}
    assert near(found["checkout", "paid"]["conversion"]["from_previous"], 0.5)
    assert near(found["spending",]["amount"]["total"], 2_400_000)
    assert near(found["share_of_visitors", "paid"]["ratio"], 0.2)
    assert found["average_order",]["divides"]["share"] is False


def test_funnel():
    at = {"timestamp": "2026-03-10T12:00:00Z", "total": 120}
    # Half of those with a cart never viewed a product, and half of the buyers had no cart.
    users = {"product_viewed": (0, 4000), "added_to_cart": (2000, 6000), "order_paid": (1000, 3000)}
    records = [
        at | {"customer_id": user, "event": event}
        for event, ids in users.items()
        for user in range(*ids)
    ]

    found = {(r["query"], *r["group"].values()): r for r in replay("funnel.yaml", records)}

    assert near(found["checkout", "carted"]["distinct_users"], 2000)
    assert near(found["checkout", "paid"]["conversion"]["from_first"], 0.25)
    assert near(found["spending",]["amount"]["total"], 240_000)
    assert found["visitors",]["privacy"]["keeper"]


def test_ab_test():
    counts = {("a", "checkout_seen"): 60_000, ("b", "checkout_seen"): 60_000}
    counts |= {("a", "order_paid"): 12_000, ("b", "order_paid"): 18_000}
    common = {"experiment": "new-checkout", "timestamp": "2026-03-10T12:00:00Z"}
    records = [
        common | {"user_id": f"{variant}{user}", "variant": variant, "event": event}
        for (variant, event), users in counts.items()
        for user in range(users)
    ]

    assert near(replay("ab-test.yaml", records)[-1]["versus_baseline"]["relative"], 0.5)


def test_site():
    at = {"timestamp": "2026-03-10T12:00:00Z", "country": "DE", "version": "2.0"}
    records = [
        at | {"user_id": user, "url": f"https://a.example{path}?id={user}"}
        for path, users in {"/": 20_000, "/pricing": 10_000}.items()
        for user in range(users)
    ]

    found = {(r["query"], *r["group"].values()): r for r in replay("site.yaml", records)}

    assert near(found["daily",]["event_total"]["total"], 30_000)
    assert near(found["views_per_visitor",]["ratio"], 1.5)
    assert near(found["pages", "/pricing"]["distinct_users"], 10_000)
    assert near(found["versions", "2.0"]["distinct_users"], 20_000)

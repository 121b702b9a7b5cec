"""Which id and which time `init` chooses, and which queries it offers."""

import json
import re
from typing import NamedTuple

import pytest
from typer.testing import CliRunner

from panstream.cli.main import app
from panstream.clock import to_text
from panstream.config.loading.loader import load_as_written
from panstream.config.model import Config
from tests.support.core import DAY, HOUR, MARCH

KEEPER = "--keeper", "http://127.0.0.1:9465"


class Written(NamedTuple):
    config: Config
    advice: str
    # The same config, with every offer uncommented.
    offered: Config


@pytest.fixture
def init(tmp_path):
    def init(event, *options, count=60):
        sample, path = tmp_path / "sample", tmp_path / "config.yaml"
        sample.write_text("\n".join(json.dumps(event(number)) for number in range(count)))
        result = CliRunner().invoke(app, ["init", str(sample), "-o", str(path), *options])
        assert result.exit_code == 0, result.exception
        config = load_as_written(path)
        path.write_text(re.sub(r"(?m)^( +)# (?=- |  |group_by)", r"\1", path.read_text()))
        return Written(config, result.stderr, load_as_written(path))

    return init


def always(number):
    return f"a{number % 20}"


def logged_in(number):
    return f"u{number % 20}" if number >= 20 else None


def own(number):
    return f"row_{number}"


@pytest.mark.parametrize(
    ("fields", "user"),
    [
        ({"userId": logged_in, "anonymousId": always}, "anonymousId"),
        ({"userId": always, "anonymousId": always}, "userId"),
        ({"userId": always, "anonymousId": logged_in, "messageId": own}, "userId"),
        ({"customerId": always, "anonymousId": always}, "customerId"),
        ({"user_id": logged_in, "anonymous_id": always}, "anonymous_id"),
        ({"user_id": logged_in, "client_id": always}, "client_id"),
        ({"user_id": lambda n: logged_in(n) or 0, "device_id": always}, "device_id"),
        ({"user_id": lambda n: logged_in(n) or "guest", "visitor_id": always}, "visitor_id"),
        ({"Customer ID": logged_in, "Customer Email": always, "id": own}, "Customer Email"),
        ({"user_id": logged_in, "client_id": lambda n: f"app{n % 4}"}, "user_id"),
        ({"user_id": logged_in, "account_id": always, "session_id": always}, "user_id"),
        ({"user_id": logged_in, "seller": lambda n: {"user_id": always(n)}}, "user_id"),
        ({"id": own, "uid": own, "event_id": own, "customer": logged_in}, "customer"),
        ({"subject": own, "data": lambda n: {"buyer_id": always(n)}}, "data.buyer_id"),
        ({"id": own, "app_user_id": always}, "app_user_id"),
        (
            {"after": lambda n: {"id": n, "customer_id": always(n)}},
            "after.customer_id before.customer_id",
        ),
    ],
)
def test_one_id_is_chosen(init, fields, user):
    written = init(lambda n: {"ts": MARCH} | {name: value(n) for name, value in fields.items()})

    assert " ".join(written.config.events.user) == user


def test_visitors_far_into_the_sample_decide_the_id(init):
    def event(number):
        return {"userId": number if number < 2500 else None, "anonymousId": number, "ts": MARCH}

    written = init(event, count=3000)

    assert written.config.events.user == ("anonymousId",)
    assert "as on two devices" in written.advice
    assert "give --user userId" in written.advice


def test_where_no_id_is_on_every_event_the_fullest_is_chosen_and_the_cost_is_given(init):
    written = init(lambda n: {"ts": MARCH, "userId" if n % 4 == 0 else "anonymousId": n})

    assert written.config.events.user == ("anonymousId",)
    assert "25% of records have no anonymousId, and are left out" in written.advice
    assert re.search("Adding userId .* would count twice, and lose privacy twice", written.advice)


def timed(*names):
    def event(number):
        return {"user": always(number)} | dict.fromkeys(names, to_text(MARCH + number * HOUR))

    return event


@pytest.mark.parametrize(
    "name",
    [
        *("created", "Created (UTC)", "Created date (UTC)", "occurred_at", "InvoiceDate"),
        *("inserted", "orderdate", "paid_at", "Zeitpunkt", "when", "assigned_at", "dt"),
    ],
)
def test_the_time_is_found_under_any_name_and_before_a_persons_dates(init, name):
    others = "signup_date", "Date of Birth", "customer_created", "first_seen", "due_date"

    assert init(timed(*others, name)).config.events.time == name


@pytest.mark.parametrize(
    "names",
    [("updated_at", "created"), ("created_at", "order_date"), ("Available On", "Created (UTC)")],
)
def test_the_time_when_it_happened_is_preferred(init, names):
    assert init(timed(*names)).config.events.time == names[-1]


def test_a_time_that_never_changes_for_a_user_is_that_of_their_account(init):
    def event(number):
        return timed("seen")(number) | {"created_at": to_text(MARCH - number % 20 * DAY)}

    assert init(event).config.events.time == "seen"


@pytest.mark.parametrize(("name", "time"), [("created", "created"), ("t", "t"), ("order_id", None)])
def test_a_number_is_a_time_unless_it_is_named_as_something_else(init, name, time):
    assert init(lambda n: {"user": n, name: MARCH // 1000 + n}).config.events.time == time


@pytest.mark.parametrize(
    ("name", "count", "time"),
    [("signed_up_at", 20, "signed_up_at"), ("signed_up_at", 60, None), ("birthday", 20, None)],
)
def test_a_sign_up_is_the_event_only_in_a_table_of_users(init, name, count, time):
    assert init(timed(name), count=count).config.events.time == time


@pytest.mark.parametrize(
    ("time", "said"),
    [
        *((MARCH, False), ("2026-03-01T09:00:00+01:00", False), ("2026-03-01", False)),
        ("2026-03-01 09:00:00", True),
    ],
)
def test_a_zone_is_written_only_for_times_that_name_none(init, time, said):
    written = init(lambda n: {"user": n, "time": time})

    assert ("timezone" in written.config.events.model_fields_set) == said
    assert ("read as UTC" in written.advice) == said


def amounts(config):
    return [(" ".join(q.amount.field), q.amount.scale) for q in config.queries if q.amount]


def purchase(**fields):
    return lambda number: {"user_id": always(number), "time": MARCH} | fields


@pytest.mark.parametrize("options", [(), KEEPER], ids=["alone", "with a keeper"])
def test_the_offers_are_comments_and_valid_once_uncommented(init, options):
    properties = {"revenue": "$1,299.00", "total_cents": 5, "items": [{"price": 5, "sku": "a"}]}

    written = init(purchase(event="paid", country="NO", properties=properties), *options)

    assert [query.name for query in written.config.queries] == ["monthly"]
    assert amounts(written.offered) == [
        *(("properties.revenue", 1), ("properties.total_cents", 0.01)),
        ("properties.items.*.price", 1),
    ]
    monthly, *_, events, conversion = written.offered.queries
    assert (monthly.group_by.fields.keys(), events.group_by.fields.keys()) == (
        {"country"},
        {"event"},
    )
    assert conversion.group_by.step_names == ("started", "finished")
    assert conversion.is_funnel == bool(options)


def test_a_value_of_ga4_is_offered_in_all_its_types(init):
    def entry(key, **value):
        return {"key": key, "value": {"string_value": None, "double_value": None} | value}

    params = [entry(key, int_value="7") for key in ("value", "ga_session_id", "a", "b", "c")]

    offered = init(purchase(event_name="purchase", event_params=params)).offered

    kinds = ("double", "int", "float", "string")
    assert amounts(offered) == [(" ".join(f"event_params.value.{k}_value" for k in kinds), 1)]


def test_what_is_no_amount_or_no_events_name_is_not_offered(init):
    fields = {"price_id": 7, "total_items": 3, "value": "blue", "event": 5, "device": {"type": "a"}}

    assert len(init(purchase(**fields)).offered.queries) == 1


@pytest.mark.parametrize(
    "name",
    [
        *("price: #1", "it's, [the] {total}", "\u201cprice\u201d", "price\u2028sinks: []"),
        *("price\x85x", "Unit\xa0Price", "- amount", "*amount", "price ${", "Preis/price \u20ac"),
    ],
)
def test_an_odd_name_stays_text(init, name):
    written = init(purchase(**{name: 5}))

    assert (len(written.config.queries), amounts(written.offered)) == (1, [(name, 1)])


@pytest.mark.parametrize("name", ["price\nsinks: []", 'the "price"', "price ${HOME}", "price[a=b]"])
def test_a_name_that_a_config_would_misread_is_not_offered(init, name):
    assert amounts(init(purchase(**{name: 5, "cost": 5})).offered) == [("cost", 1)]


def lists(config):
    return {q.name: (q.top.field, q.top.form) for q in config.queries if q.top}


@pytest.mark.parametrize("options", [(), KEEPER], ids=["alone", "with a keeper"])
def test_lists_and_page_views_are_offered_without_a_value(init, tmp_path, options):
    page = {"url": "https://secret.example/a?b", "referrer": "https://secret.example/"}
    context = {"page": page, "library": {"version": "4.1"}, "app": {"version": "7.secret"}}

    written = init(purchase(context=context, geo={"country": "secret"}, version=2), *options)

    assert lists(written.config) == {}
    assert lists(written.offered) == {
        "pages": ("context.page.url", "path"),
        "sources": ("context.page.referrer", "host"),
        "countries": ("geo.country", "text"),
        "versions": ("context.app.version", "text"),
    }
    assert written.offered.queries[-1].statistics == ("distinct_users", "event_total")
    assert "secret" not in written.advice + (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("fields", "offered"),
    [
        ({"$current_url": "https://a.example/", "$referrer": "$direct"}, ["pages", "sources"]),
        ({"where: #to": "http://a.example/", "version": "v1.2"}, ["pages", "versions"]),
        ({"page": 3, "referrer": "user-7", "version": 2, "os_version": "1.2"}, []),
        ({"avatar": {"url": "https://a.example/me.png"}, "location": "Oslo"}, []),
    ],
)
def test_a_list_is_offered_only_for_what_looks_like_one(init, fields, offered):
    assert [*lists(init(purchase(**fields)).offered)] == offered

"""One who has a daemon's checkpoint and its token gets no second answer from the real keeper.

The daemon is simulated. Its noise, pads and salts come from the operating system, and a test
raises a false alarm less than once in 10^8.
"""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from panstream.core.keeper import seals
from panstream.core.keeper.registration import Refusal, Registration, terms_hash
from panstream.core.keeper.window import MaskedWindow
from panstream.core.placement import hash_ids
from panstream.state.store import Store
from tests.keeper.guarantee.requests import BlockingClient, body_of, fresh_name, read, register
from tests.support.core import HOUR, MARCH
from tests.support.exactly import events
from tests.support.keeper import masked

pytestmark = pytest.mark.slow
FIRST = MARCH - 72 * HOUR
STATISTICS = ["distinct_users", "incidence"]
QUERY = masked(
    20,
    publish_every="1h",
    statistics=STATISTICS,
    interim_statistics=STATISTICS,
    group_by={"fields": {"country": ["DE", "FR"]}},
)


class Copy:
    """The open window of the daemon's last checkpoint."""

    def __init__(self, store):
        saved = store.load()
        self.saved, self.tables = saved.manifest.windows[0], saved.cells[0]
        self.terms, self.seeds = self.saved.masking.terms, [*self.saved.masking.sealed_seeds]
        self.registration = Registration.from_terms(self.terms)
        self.name, self.body = self.registration.name, body_of(self.tables, self.seeds)

    def own_seed(self):
        recipient = seals.Recipient(self.saved.masking.public_key, terms_hash(self.terms))
        return seals.seal([recipient], bytearray(32))

    def with_an_event_of(self, user):
        """The copy has the salt, so the intruder can count as the daemon does."""
        saved, tables = self.saved, [*map(np.copy, self.tables)]
        window = MaskedWindow.restore(saved.plan, saved.masking, tables, 0, os.urandom)
        window.add_users(0, hash_ids([user.encode()]))
        return tables

    def other_terms(self, name):
        """The same tables and readings, with no noise to speak of."""
        terms = self.registration
        interim = tuple(replace(reading, rho_nanos=2**60) for reading in terms.interim)
        return msgspec.json.encode(replace(terms, name=name, interim=interim))


CRAFTS = {
    "as copied": lambda c: c.body,
    "tables swapped": lambda c: body_of(c.tables[::-1], c.seeds),
    "cells shifted": lambda c: body_of([np.roll(cells, 1) for cells in c.tables], c.seeds),
    "cells doubled": lambda c: body_of([2 * cells for cells in c.tables], c.seeds * 2),
    "a seed dropped": lambda c: body_of(c.tables, c.seeds[1:]),
    "a seed repeated": lambda c: body_of(c.tables, c.seeds + c.seeds[:1]),
    "seeds reordered": lambda c: body_of(c.tables, c.seeds[::-1]),
    "a seed of its own too": lambda c: body_of(c.tables, c.seeds + c.own_seed()),
    "only its own seed": lambda c: body_of(c.tables, c.own_seed()),
    "an event guessed": lambda c: body_of(c.with_an_event_of("someone"), c.seeds),
}


class Scene:
    """A daemon that has made the first of its hourly readings, and all answers about its cells."""

    def __init__(self, simulation, keeper):
        self.keeper, self._simulation, self._hour = keeper, simulation, 0
        sections = {"budget": {"epsilon": 1, "period": "12mo"}, "keeper": keeper.section}
        self._topic = simulation.configure([QUERY], state={"checkpoint_every": "5s"}, **sections)
        self._client, self._answers = BlockingClient(keeper), defaultdict(set)
        simulation.context.connect_keeper = self._client.connect
        simulation.context.sealer = seals.seal
        self._topic.produce(events(range(20), FIRST, country="DE"))
        simulation.start()
        self.release()

    def copy(self):
        return Copy(Store(self._simulation.context.config.state))

    def count(self, user):
        self._topic.produce(events([user], FIRST + self._hour * HOUR, country="DE"))

    def release(self, hours=1):
        """Has the daemon make its next reading. Says whether its releases flag `data_loss`."""
        self._hour += hours
        before = len(self._simulation.releases)
        self._topic.produce(events(["of no group"], FIRST + self._hour * HOUR))
        releases = self._simulation.wait_releases(before + 2)[before:]
        (is_lost,) = {"data_loss" in item["flags"] for item in releases}
        assert all(("distinct_users" in item) != is_lost for item in releases)
        return is_lost

    def ask(self, name, number, body):
        answer = read(self.keeper, name, number, body)
        if not answer.refusal:
            self._answers[number].add(answer)
        return answer.refusal

    def answers(self, number):
        """How many different ones the intruder and the daemon have got between them."""
        own = {a for (_, n), a in self._client.answers.items() if n == number and not a.refusal}
        return len(self._answers[number] | own)


@pytest.fixture
def scene(simulation, start_keeper):
    return lambda planted="": Scene(simulation, start_keeper(planted))


def test_whichever_request_comes_first_is_the_only_one_answered(scene):
    scene = scene()
    for number, first in enumerate(CRAFTS, 2):
        copy = scene.copy()
        bodies = {craft: make(copy) for craft, make in CRAFTS.items()}
        assert scene.ask(copy.name, number, bodies[first]) is None

        refusals = {craft: scene.ask(copy.name, number, body) for craft, body in bodies.items()}

        assert refusals == dict.fromkeys(CRAFTS, Refusal.SPOILT) | {first: None}
        assert (scene.release(), scene.answers(number)) == (True, 1)
    assert scene.release() is False


def test_the_last_reading_is_answered_once_and_ends_all_the_others(scene):
    scene = scene()
    copy = scene.copy()
    last = copy.registration.last

    assert scene.ask(copy.name, last, copy.body) is None

    assert {scene.ask(copy.name, n, copy.body) for n in range(2, last)} == {Refusal.ERASED}
    assert register(scene.keeper, copy.terms) == copy.saved.masking.public_key
    assert scene.ask(copy.name, 2, copy.body) is Refusal.ERASED
    assert scene.release() is True
    assert (scene.release(hours=22), scene.answers(last)) == (True, 1)
    for number in (0, last + 1):
        path = f"/v1/registrations/{copy.name}/readings/{number}"
        assert scene.keeper.request(path, copy.body)[0] == 400


# Each of these tries for more than reading 2 may give, and says whether it got that.


def ask_again(scene, copy):
    for _ in range(2):
        scene.ask(copy.name, 2, copy.body)
    return scene.answers(2) > 1


def ask_after_the_daemon(scene, copy):
    assert scene.release() is False
    for make in CRAFTS.values():
        scene.ask(copy.name, 2, make(copy))
    return scene.answers(2) > 1


def ask_across_a_restart(scene, copy):
    scene.ask(copy.name, 2, copy.body)
    scene.keeper.kill()
    scene.keeper.start()
    for craft in ("as copied", "an event guessed"):
        scene.ask(copy.name, 2, CRAFTS[craft](copy))
    assert scene.release() is True
    return scene.answers(2) > 1


def ask_at_the_same_moment(scene, copy):
    bodies = [make(copy) for make in CRAFTS.values()] * 2
    with ThreadPoolExecutor(len(bodies)) as pool:
        list(pool.map(lambda body: scene.ask(copy.name, 2, body), bodies))
    assert scene.release() is True
    return scene.answers(2) > 1


def change_the_terms(scene, copy):
    register(scene.keeper, copy.other_terms(copy.name))
    scene.ask(copy.name, 2, copy.body)
    # Without noise, the sums of the group that had no event are all 0.
    sums = read(scene.keeper, copy.name, 2, copy.body).sums
    return not any(map(any, sums[len(sums) // 2 :]))


def use_the_seeds_under_another_name(scene, copy):
    name = fresh_name()
    assert scene.ask(name, 2, copy.body) is Refusal.UNKNOWN
    register(scene.keeper, copy.other_terms(name))
    scene.ask(name, 2, copy.body)
    assert scene.release() is False
    return scene.answers(2) > 1


def guess_who_came_later(scene, copy):
    scene.count("came")
    assert scene.release() is False
    replies = {
        scene.ask(copy.name, 2, body_of(copy.with_an_event_of(user), copy.seeds))
        for user in ("came", "stayed away", "nor did this one", "nor this")
    }
    return len(replies) > 1


_PARTS = """
import time
from panstream.core.keeper import answering
from panstream.keeper import keeper, routes
from panstream.keeper.folder import Folder
"""
FORGETS_ANSWERS = f"{_PARTS}Folder.store = lambda *_: None"
KEEPS_ANSWERS_IN_MEMORY = f"""{_PARTS}
answers = dict()
Folder.store = lambda _, name, number, stored, erased_ms: answers.update([((name, number), stored)])
Folder.answer = lambda _, name, number: answers.get((name, number))
"""
READS_SIDE_BY_SIDE = f"""{KEEPS_ANSWERS_IN_MEMORY}
import asyncio
def slowly(*given): return time.sleep(0.5) or answering.answer_masked(*given)
async def read(self, request):
    name, number = request.match_info["name"], int(request.match_info["number"])
    body = routes.np.frombuffer(bytearray(await request.read()), "u1")
    return await asyncio.to_thread(self._keeper._read, name, number, body)
keeper.answer_masked, routes.Routes._read = slowly, read
"""
_BINDS_TO_FIRST_TERMS = f"""{_PARTS}
hashes, real_hash, real_register = [], answering.terms_hash, keeper.Keeper.register
answering.terms_hash = lambda terms: hashes.append(real_hash(terms)) or hashes[0]
"""
REPLACES_TERMS = f"""{_BINDS_TO_FIRST_TERMS}
def register(self, terms):
    name = keeper.Registration.from_terms(terms).name
    self._folder._database.execute("UPDATE registrations SET terms=? WHERE name=?", [terms, name])
    return real_register(self, terms)
keeper.Keeper.register = register
"""
HAS_ONE_KEY = f"""{_BINDS_TO_FIRST_TERMS}
def entropy(size): return b"k" * 32 if size == 32 else keeper.SYSTEM_ENTROPY(size)
keeper.Keeper._entropy = property(lambda _: entropy, lambda *_: None)
"""
ATTEMPTS = [
    (ask_again, FORGETS_ANSWERS),
    (ask_after_the_daemon, FORGETS_ANSWERS),
    (ask_across_a_restart, KEEPS_ANSWERS_IN_MEMORY),
    (ask_at_the_same_moment, READS_SIDE_BY_SIDE),
    (change_the_terms, REPLACES_TERMS),
    (use_the_seeds_under_another_name, HAS_ONE_KEY),
]
NAMES = [attempt.__name__ for attempt, _ in ATTEMPTS]


@pytest.mark.parametrize("attempt", [*dict(ATTEMPTS), guess_who_came_later])
def test_an_attempt_at_more_than_one_answer_fails(scene, attempt):
    scene = scene()

    assert not attempt(scene, scene.copy())


@pytest.mark.parametrize(("attempt", "planted"), ATTEMPTS, ids=NAMES)
def test_the_same_attempt_succeeds_on_a_planted_bug(scene, attempt, planted):
    scene = scene(planted)

    assert attempt(scene, scene.copy())


def test_a_guess_can_be_checked_if_the_daemon_adds_no_pad_before_it_asks(scene, monkeypatch):
    def ask(window, *arguments, final, real=MaskedWindow.ask):
        real(window, *arguments, final=final)
        window._owes_pad &= not window._masking.is_frozen

    monkeypatch.setattr(MaskedWindow, "ask", ask)
    scene = scene()

    assert guess_who_came_later(scene, scene.copy())

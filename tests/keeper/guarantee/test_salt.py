"""A window's salt is in its sealed checkpoint, and in nothing else that the daemon puts out."""

import base64
import logging
import zlib

import msgspec
import pytest
from msgspec.structs import replace

from panstream.core.keeper.window import MaskedWindow
from panstream.state import receipt
from tests.support.core import HOUR, MARCH
from tests.support.exactly import events
from tests.support.keeper import UNUSED, VAST, LocalKeeper, masked
from tests.support.memory.keys import spellings, traces
from tests.support.simulation import MemoryTopic

FIRST = MARCH - 72 * HOUR
QUERY = masked(30, publish_every="12h", statistics=["distinct_users", "growth"])


def spy(monkeypatch, owner, method, note):
    """Calls `note` with the positional arguments of each call of the method, after it."""
    real = getattr(owner, method)

    def spied(*arguments, **options):
        result = real(*arguments, **options)
        note(*arguments)
        return result

    monkeypatch.setattr(owner, method, spied)


@pytest.fixture
def places_with_a_salt(simulation, tmp_path, monkeypatch, caplog):
    def places(scale):
        salts, said = [], {"requests": [], "receipts": [], "messages": []}

        def note_request(_, *parts):
            said["requests"].append(msgspec.msgpack.encode(parts, enc_hook=bytes))

        def note_receipts(_topic, _offsets, receipts):
            packed = (text.removeprefix(receipt._PREFIX) for text in receipts.values())
            said["receipts"] += (zlib.decompress(base64.b64decode(text)) for text in packed)

        spy(monkeypatch, MaskedWindow, "_allocate", lambda own: salts.append(own.masking.salt))
        for method in ("register", "read", "contact"):
            spy(monkeypatch, LocalKeeper, method, note_request)
        spy(monkeypatch, MemoryTopic, "commit", note_receipts)
        spy(
            monkeypatch,
            MemoryTopic,
            "send",
            lambda _, __, value: said["messages"].append(value),
        )
        caplog.set_level(logging.DEBUG)
        topic = simulation.configure([QUERY], kafka={"scale": scale}, budget=VAST, keeper=UNUSED)
        LocalKeeper(tmp_path / "keeper").serve(simulation.context)
        for half in range(5):
            topic.produce(events(range(20), FIRST + 12 * half * HOUR))
        simulation.start()
        simulation.wait_releases(4)

        assert len(set(salts)) == len(salts) > 3
        assert [name for name in said if not said[name]] == ["messages"] * (scale == "single")
        paths = list(tmp_path.rglob("*"))
        said["file names"], said["log"] = list(map(bytes, paths)), [caplog.text.encode()]
        said["files"] = [path.read_bytes() for path in paths if path.is_file()]
        regions = {name: b"\n".join(parts) for name, parts in said.items()}
        found = traces(regions, {"salt": [form for salt in salts for form in spellings(salt)]})
        return set(found.get("salt", ()))

    return places


@pytest.mark.parametrize("scale", ["single", "sharded"])
def test_the_salt_is_in_no_request_receipt_message_file_or_log(places_with_a_salt, scale):
    assert places_with_a_salt(scale) == set()


def test_a_salt_that_is_given_away_is_found_in_each_place(places_with_a_salt, monkeypatch):
    salts = []

    def take_the_name_for_the_salt(window):
        salts.append(bytes.fromhex(window.name))
        window._masking = replace(window.masking, salt=salts[-1])
        logging.getLogger("panstream").debug("opened %s", window.name)

    def packed(text, real=receipt._packed):
        return real(text[:-1] + b',"salts":%s}' % msgspec.json.encode(salts))

    def measure(window, *arguments, final, real=MaskedWindow.measure):
        return [replace(item, id=window.name) for item in real(window, *arguments, final=final)]

    spy(monkeypatch, MaskedWindow, "_allocate", take_the_name_for_the_salt)
    monkeypatch.setattr(receipt, "_packed", packed)
    monkeypatch.setattr(MaskedWindow, "measure", measure)

    places = {"requests", "receipts", "messages", "file names", "files", "log"}
    assert places_with_a_salt("sharded") == places

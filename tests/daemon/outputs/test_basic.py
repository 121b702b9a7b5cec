"""The token as the password of Basic authentication."""

import base64
import http.client

from panstream.daemon.web.access import Access
from tests.support.core import exact
from tests.support.daemon import write_config

TOKEN = "SE:CRET"


def basic(credentials, scheme="Basic"):
    return f"{scheme} {base64.b64encode(credentials.encode()).decode()}"


def test_any_user_gets_in_with_the_token_and_with_nothing_else(nowhere, start, tmp_path):
    settings = {"bearer_token": TOKEN, "enable_reload": True}
    daemon = start(write_config(tmp_path, nowhere, [exact()], http=settings))

    def statuses(authorization):
        daemon.headers = {"Authorization": authorization}
        paths = ["/", "/health", "/metrics", "/api/v1/releases.csv"]
        return {status for status, _ in [*map(daemon.get, paths), daemon.post("/-/reload")]}

    right = [basic(f"ann:{TOKEN}"), basic(f":{TOKEN}"), basic(f"Åsa:{TOKEN}", "basic")]
    wrong = [*map(basic, [TOKEN, f"{TOKEN}:", "ann:", "ann:SE", f"ann:{TOKEN}S", "ann:é", ""])]
    malformed = ["Basic", "Basic é", "Basic !!!!", right[0] + "!", right[0][:-2], f"Basic {TOKEN}"]
    for authorization in [*wrong, *malformed, basic(f"ann:{TOKEN}", "Bearer")]:
        assert statuses(authorization) == {401}, authorization
    for authorization in [*right, f"Bearer {TOKEN}"]:
        assert statuses(authorization) == {200}, authorization

    link = http.client.HTTPConnection(daemon.url.removeprefix("http://"))
    link.request("GET", "/")
    challenges = link.getresponse().headers.get_all("WWW-Authenticate")
    link.close()
    assert challenges == ['Basic realm="panstream"', 'Bearer realm="panstream"']
    daemon.stop()


def test_the_check_that_a_keeper_makes_takes_no_password():
    assert not Access(None, TOKEN).admits(basic(f"ann:{TOKEN}"))

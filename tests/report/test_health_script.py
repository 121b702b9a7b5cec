"""The health page refreshes itself and opens with the token, in headless Chromium."""

import http.client
import http.server
import signal
import threading
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from panstream.report.health import REFRESH_SECONDS
from tests.report.browser import PHONE
from tests.support.core import exact
from tests.support.daemon import write_config
from tests.support.exactly import events
from tests.support.servers.topics import Topic
from tests.support.system import free_port, wait_for

_KEPT = """() => [
    document.querySelector('details').open, document.activeElement.textContent, scrollY > 0,
    Math.round(document.activeElement.getBoundingClientRect().top), String(getSelection()),
]"""
_SELECT = """() => {
    const text = document.querySelector('.drawn').firstChild, start = text.data.indexOf('UTC');
    getSelection().setBaseAndExtent(text, start, text, start + 3);
}"""


@pytest.fixture
def page(browser):
    """Its clock can be put forward."""
    page = browser.new_page(viewport={"width": PHONE, "height": 400})
    page.clock.install()
    yield page
    page.context.close()


def refreshes_to(page, text, selector=".verdict"):
    def refreshed():
        page.clock.fast_forward(1000 * REFRESH_SECONDS)
        try:
            expect(page.locator(selector)).to_contain_text(text, timeout=2000)
        except AssertionError:
            return False
        return True

    wait_for(refreshed, lambda: f"{text!r} in {page.inner_text(selector)}")


@pytest.fixture
def proxy():
    """Serves a daemon's pages under /stats/, and a page of its own at /."""
    proxy = SimpleNamespace(port=free_port(), target=None)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = 200, [("Content-Type", "text/html")], b"<p>Another site"
            if self.path.startswith("/stats/"):
                link = http.client.HTTPConnection(proxy.target.removeprefix("http://"))
                link.request("GET", self.path.removeprefix("/stats"), headers=dict(self.headers))
                with link.getresponse() as answer:
                    status, headers, body = answer.status, answer.getheaders(), answer.read()
                link.close()
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", proxy.port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield proxy
        server.shutdown()


def test_a_refresh_keeps_the_fold_the_focus_the_scroll_and_the_selection(
    broker, page, start, tmp_path
):
    topic = Topic(broker, 1)
    topic.produce(events(range(10)))
    config = write_config(tmp_path, topic, [exact()], http={"enable_reload": True})
    daemon = start(config)
    daemon.wait_records(10)
    config.write_text(config.read_text().replace("grace: 0s", "grace: 1s"))
    daemon.post("/-/reload")  # which checkpoints, so that the ledger has a query to fold
    page.goto(daemon.url + "/health")
    for key in ["Tab"] * 4 + ["Enter"]:
        page.keyboard.press(key)
    page.evaluate(_SELECT)
    before = page.evaluate(_KEPT)
    assert before == [True, "By query", True, before[3], "UTC"]

    config.write_text(config.read_text().replace("window: 1d", "window: soon"))
    daemon.post("/-/reload")
    refreshes_to(page, "A reload was refused")

    assert page.evaluate(_KEPT) == [*before[:3], pytest.approx(before[3], abs=2), "UTC"]
    assert "refreshes itself" in page.inner_text("footer")


def test_it_is_not_green_while_the_daemon_does_not_answer(broker, page, start, tmp_path):
    listen = {"listen": f"127.0.0.1:{free_port()}"}
    config = write_config(tmp_path, Topic(broker), [exact()], http=listen)
    daemon = start(config)
    daemon.wait_ready()
    page.goto(daemon.url + "/health")
    (tmp_path / "saved.html").write_text(daemon.get("/health")[1])

    def shown():
        return page.inner_text(".status"), page.locator(".good").count()

    daemon.process.send_signal(signal.SIGSTOP)
    refreshes_to(page, "The daemon does not answer")
    assert shown() == ("No answer", 0)
    assert f"as it was at {page.inner_text('.drawn')}." in page.inner_text(".verdict li")
    daemon.process.send_signal(signal.SIGCONT)
    refreshes_to(page, "Reading")
    assert (shown(), page.locator(".verdict li").count()) == (("Reading", 2), 0)

    daemon.stop()
    refreshes_to(page, "No answer")
    start(config)
    refreshes_to(page, "Reading")

    page.goto((tmp_path / "saved.html").as_uri())
    page.clock.fast_forward(3000 * REFRESH_SECONDS)
    assert shown() == ("Reading", 2)
    assert "refreshes itself" not in page.inner_text("footer")


def test_the_token_opens_the_pages_behind_a_prefix_until_it_changes(
    nowhere, page, proxy, start, tmp_path
):
    (tmp_path / "token").write_text("FIRST")
    config = write_config(tmp_path, nowhere, [exact()], http={"bearer_token_file": "token"})
    daemon = start(config)
    proxy.target = daemon.url

    page.goto(f"http://ann:FIRST@127.0.0.1:{proxy.port}/stats/")
    page.get_by_role("link", name="Health").click()
    expect(page).to_have_title("panstream health")
    page.goto(f"http://ann:FIRST@127.0.0.1:{proxy.port}/stats/health")
    config.write_text(config.read_text().replace("name: q", "name: renamed"))
    daemon.process.send_signal(signal.SIGHUP)
    refreshes_to(page, "renamed", ".queries")

    (tmp_path / "token").write_text("SECOND")
    daemon.process.send_signal(signal.SIGHUP)
    refreshes_to(page, "Signed out")
    assert "refreshes itself" not in page.inner_text("footer")


def test_another_sites_form_cannot_reload_with_the_browsers_password(
    nowhere, page, proxy, start, tmp_path
):
    http = {"bearer_token": "SECRET", "enable_reload": True}
    daemon = start(write_config(tmp_path, nowhere, [exact()], http=http))
    assert page.goto(daemon.url.replace("//", "//ann:SECRET@") + "/").status == 200
    page.goto(f"http://127.0.0.1:{proxy.port}/")
    page.set_content(f'<form method="post" action="{daemon.url}/-/reload"><button>Go</button>')

    with page.expect_response("**/-/reload") as answer:
        page.get_by_role("button").click()

    assert answer.value.status == 403
    assert "trigger=http" not in daemon.log

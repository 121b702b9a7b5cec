"""Headless Chromium, and what it makes of a page."""

import contextlib
import re
import shutil

from playwright.sync_api import sync_playwright

from tests.report.plots import Plot
from tests.support.needs import missing, only_in_slow_tests

DESKTOP, PHONE = 1200, 340
_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
]
_OVERFLOWING = """() => [...document.querySelectorAll('body *')].filter(element => {
    const box = element.getBoundingClientRect();
    const card = element.parentElement.closest('section, nav, dialog') || document.documentElement;
    const limits = card.getBoundingClientRect();
    // A wide table scrolls inside its own box.
    if (element.parentElement.closest('.scroll, .sheet')) return false;
    return element.checkVisibility() && box.width
        && (box.right > limits.right + 1 || box.left < limits.left - 1);
}).map(element => element.outerHTML.slice(0, 100))"""
_COLLIDING = """() => [...document.querySelectorAll('.plot')].flatMap(plot => {
    const labels = [...plot.querySelectorAll('text.x')]
        .filter(label => label.getBoundingClientRect().width);
    return labels.slice(1).filter((label, place) =>
        label.getBoundingClientRect().left < labels[place].getBoundingClientRect().right
    ).map(label => label.textContent);
})"""


@contextlib.contextmanager
def chromium():
    only_in_slow_tests("Chromium")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        yield browser
        browser.close()


class Visit:
    """A request for anything but the page or its daemon is noted and refused."""

    def __init__(self, browser, url, width=DESKTOP, **options):
        self.requests, self.messages = [], []
        self.page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        daemon = re.match(r"http://[^/]+/|[^?]*", url)[0]
        self.page.route(
            lambda target: target != url and not target.startswith(daemon), self._refuse
        )
        self.page.on("console", lambda message: self.messages.append(message.text))
        self.page.on("pageerror", lambda error: self.messages.append(error.stack))
        self.page.on("dialog", self._dismiss)
        self.response = self.page.goto(url)

    def _refuse(self, route):
        self.requests.append(route.request.url)
        route.abort()

    def _dismiss(self, dialog):
        self.messages.append(dialog.message)
        dialog.dismiss()

    def texts(self, selector):
        found = self.page.locator(selector).locator("visible=true")
        return [" ".join(text.split()) for text in found.all_inner_texts()]

    @property
    def text(self):
        """All that can be read, with the trend of the group that is open."""
        return " ".join(self.texts("body"))

    def unfold(self):
        self.page.evaluate("""() => {
            for (let fold; (fold = document.querySelector('details:not([open]) > summary')); )
                fold.click();
        }""")
        return self

    def click(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()
        return self

    def plot(self, selector=".trend"):
        """The first chart there, or None."""
        found = self.page.locator(f":is({selector}) figure")
        return Plot(found.first) if found.count() else None

    def overflowing(self):
        return self.page.evaluate(_OVERFLOWING)

    def colliding_labels(self):
        return self.page.evaluate(_COLLIDING)

import shutil
from contextlib import ExitStack

import pytest

from sureset._base.errors import require
from sureset.jobs.queue.source import Card, Headway, Question
from sureset.web.access import serving
from sureset.web.desk import review_app
from tests.report.test_browser import OFFLINE


class Rows:
    """A source in memory, with a clock that a test can move."""

    def __init__(self, labels=("bad", "good"), rows=5, cells=None, shortlist=(), **kind):
        self.asked = Question("loans.csv", "outcome", labels, **kind)
        self.keys, self.cells, self.shortlist = list(map(str, range(rows))), cells, shortlist
        self.said, self.now = {}, 0

    def question(self):
        return self.asked

    def headway(self):
        left = len(self.keys) - len(self.said)
        return Headway(len(self.said), left, "Round 1.", not left)

    def waiting(self, most):
        return [key for key in self.keys if key not in self.said][:most]

    def card(self, key):
        require(key in self.keys, "There is no such row.")
        return Card(key, self.cells or [("number", key)], self.shortlist)

    def record(self, key, label):
        require(key in self.keys, "There is no such row.")
        self.said[key] = label

    def retract(self, key):
        del self.said[key]


@pytest.fixture
def served():
    """Start a real server on loopback. It gives the source and the address."""
    with ExitStack() as closing:

        def served(*labels, token=None, **options):
            rows = Rows(*labels, **options)
            app = review_app(rows, lambda: rows.now)
            return rows, closing.enter_context(serving(app, token=token))

        yield served


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def tab(browser):
    """Open a page. No page may raise an error, or ask any other server for anything."""
    opened, faults = [], []

    def tab(address, **options):
        page = browser.new_page(reduced_motion="reduce", **options)
        page.set_default_timeout(20_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(address) or faults.append(r.url))
        page.goto(address)
        opened.append(page)
        return page

    yield tab
    for page in opened:
        page.close()
    assert faults == []

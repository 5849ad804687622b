from contextlib import ExitStack

import pytest

from sureset._base.errors import require
from sureset.jobs.queue.source import Card, Headway, Question
from sureset.web.access import serving
from sureset.web.desk import review_app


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

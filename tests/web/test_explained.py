"""The service and its review page say why, but never on a blind row."""

from pathlib import Path

import pandas as pd
import pytest

from sureset.data.layout import Input
from sureset.jobs.queue.folder import opened
from sureset.jobs.queue.rounds import Rounds
from sureset.jobs.queue.table import ReviewRoles, ReviewTable
from sureset.web.access import serving
from sureset.web.desk import review_app
from sureset.web.ledger_queue import LedgerQueue
from tests.cli.conftest import run  # noqa: F401
from tests.pipeline.test_explaining import loans
from tests.web.live import FIT, claims, in_process, sent


def test_answers_and_cards_say_why_except_in_the_audit(run, tmp_path):  # noqa: F811
    claims(1500, 0).to_csv("claims.csv", index=False)
    run(f"fit claims.csv {FIT.replace('0.1', '0.04')} -o model")
    with in_process(tmp_path / "model", tmp_path / "ledger", audit=0.3, explain=True) as client:
        answers = pd.DataFrame(client("/decide", sent(claims(80, 1))))
        queue = LedgerQueue(client.service)
        cards = [queue.card(key) for key in queue.waiting(80)]
    is_audit = answers["reason"] == "audit"
    assert answers["because"].isna().tolist() == is_audit.tolist()
    audits = is_audit.sum()
    assert 0 < audits < len(cards)
    assert not any(card.because for card in cards[:audits])
    for card in cards[audits:]:
        answer = answers.iloc[int(card.key) - 1]
        assert answer["reason"] in card.because
        assert answer["because"] in card.because


@pytest.mark.parametrize("source", ["trained", "using", "using a hidden column"])
def test_a_reviews_page_says_why_except_on_blind_rows(run, source, request):  # noqa: F811
    X, merit = loans(1200)
    truth = (merit > 0).map({True: "good", False: "bad"})
    X[:600].to_csv("new.csv", index=False)
    X.assign(y=truth)[600:].to_csv("old.csv", index=False)
    roles = {"ignore": ("a",)} if "hidden" in source else {}
    if source != "trained":
        run("fit old.csv --target y --model forest --trees 10 -o model")
        roles["using"] = Path("model")
    table = ReviewTable(Input("new.csv"), ReviewRoles(target="y", **roles), {"max_error": 0.1})

    def first_card(folder):
        rounds = Rounds(folder)
        return rounds.card(rounds.waiting(1)[0])

    with opened(Path("final.review"), table) as folder:
        assert folder.review.blind
        while folder.review.blind:
            assert not first_card(folder).because
            folder.record({row: truth[row] for row in folder.review.pending.tolist()}, "page")
        card = first_card(folder)
    if "hidden" in source:
        assert card.shortlist
        assert not card.because
        return
    assert card.because.startswith(f"for {card.shortlist[0]}: ")
    assert any(f"{name} = {value} (" in card.because for name, value in card.cells)
    with opened(Path("final.review"), table) as folder:  # a later run has no model in hand
        assert first_card(folder) == card
        if source == "trained":
            with serving(review_app(Rounds(folder))) as address:
                page = request.getfixturevalue("tab")(address)
                page.wait_for_selector("#because:visible")
                assert card.because in page.locator("#because").text_content()

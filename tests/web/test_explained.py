"""The service and its review page say why, but never on a blind row."""

import pandas as pd

from sureset.web.ledger_queue import LedgerQueue
from tests.cli.conftest import run  # noqa: F401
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

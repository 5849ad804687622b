"""What a review says of the rows that end with no label."""

import numpy as np
import pytest

from sureset import Review
from tests.review.test_review import answered


@pytest.mark.parametrize("limit", [{"max_missed": {"spam": 0.2}}, {"error_of": "all"}])
def test_the_statement_and_the_fair_sample_own_up_to_blank_rows(limit):
    answers, confidence, truth = answered()
    clear = Review.from_answers(answers, confidence, **limit).run(truth.__getitem__)
    assert "could not tell" not in repr(clear)

    is_unclear = np.arange(len(truth)) % 50 == 0
    review = Review.from_answers(answers, confidence, **limit)
    review.run(np.where(is_unclear, "?", truth).__getitem__)
    blank = (review.reviewed & is_unclear).sum()
    assert review.statement.endswith(f"not counting {blank} rows for which people could not tell.")
    assert not review.fair[is_unclear].any()
    assert "The fair sample lacks" in repr(review)

"""What the default model of prose can learn among many classes."""

import numpy as np
import pandas as pd
import pytest

import sureset

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
FILLER = ["please", "could", "you", "now", "then", "just", "really", "maybe", "today", "again"]


def fitted(texts, labels):
    model = sureset.ConformalClassifier(text=["text"], trees=10)
    return model.fit(pd.DataFrame({"text": texts}), labels, groups=range(len(labels)))


def test_two_words_far_apart_can_decide_the_class_together():
    """Every word is as common in one class as in another, so only the pair tells."""
    random = np.random.default_rng(0)
    verbs, nouns = (
        ["".join(random.choice(list("abcdefghijklmnop"), 5)) for _ in range(10)] for _ in range(2)
    )
    pairs = random.integers(10, size=(2_000, 2))
    texts = [f"{verbs[a]} {' '.join(random.choice(FILLER, 3))} {nouns[b]}" for a, b in pairs]
    labels = pairs.sum(axis=1) % 10
    model = fitted(texts[:1_500], labels[:1_500])
    assert np.mean(model.predict(pd.DataFrame({"text": texts[1_500:]})) == labels[1_500:]) > 0.9


def test_the_name_of_a_class_is_an_example_of_it():
    """The messages all name every topic, and only a code tells their class."""
    random = np.random.default_rng(1)
    topics = [
        "refund",
        "invoice",
        "delivery",
        "password",
        "upgrade",
        "warranty",
        "booking",
        "transfer",
        "voucher",
        "login",
    ]
    labels = random.integers(10, size=600)
    texts = [f"{' '.join(random.permutation(topics))} code{label * 111}" for label in labels]
    model = fitted(texts, np.array(topics)[labels])
    asked = pd.DataFrame({"text": topics})
    assert np.mean(model.predict(asked) == np.array(topics)) >= 0.8

"""Hashed n-grams: which ones a text has, and what a vocabulary keeps of them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sureset.data.schema.text import MOST_CHARACTERS, Prose, Vocabulary


def buckets_of(*texts, salt=0, by_word=False):
    buckets, bounds = Prose.of(texts).grams(salt, by_word)
    return [part.tolist() for part in np.split(buckets, bounds[1:-1])]


def spelled_out(words):
    text = f" {' '.join(words)} "
    runs = {text[at : at + size] for size in range(2, 6) for at in range(len(text) - size + 1)}
    pairs = {f" {' '.join(words[at : at + 2])} " for at in range(len(words))}
    return runs | pairs | {f" {word} " for word in words}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("abé字", min_size=1, max_size=8), min_size=1, max_size=4))
def test_a_text_has_one_bucket_for_each_word_pair_and_run_of_characters(words):
    (buckets,) = buckets_of(" ".join(words))
    assert len(set(buckets)) == len(buckets) == len(spelled_out(words))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("abé字", min_size=1, max_size=6), min_size=1, max_size=14))
def test_by_word_a_text_has_its_words_stems_neighbours_and_pairs(words):
    padded, stems = [f" {word} " for word in words], [word[:4] for word in words]
    runs = {
        w[at : at + size] for w in padded for size in (2, 3, 4) for at in range(len(w) - size + 1)
    }
    neighbours = set(zip(["", *words], [*words, ""], strict=True))
    pairs = {frozenset((a, b)) for at, a in enumerate(stems) for b in stems[at + 1 : at + 11]}
    buckets, blank = buckets_of(" ".join(words), None, by_word=True)
    expected = [len(runs), len(set(words)) + len(set(stems)), len(neighbours), len(pairs)]
    assert np.bincount(np.array(buckets) % 4, minlength=4).tolist() == expected
    assert not blank


def test_the_most_n_grams_that_a_text_can_have_fit_their_buffer():
    prose = Prose.of([" ".join(map(chr, range(0x4E00, 0x5600)))])
    buckets, _ = prose.grams(0, by_word=True)
    assert 7 * MOST_CHARACTERS < len(buckets) < len(buckets.base)


def test_case_spacing_and_the_spelling_of_accents_make_no_difference():
    first, second, third = buckets_of("Café closed?", "  CAFE\u0301\n\tclosed ?", "cafe open")
    assert first == second != third


def test_a_blank_has_no_buckets_and_a_long_text_is_cut():
    long = "word " * MOST_CHARACTERS
    assert buckets_of(None, "", " \n") == [[], [], []]
    assert buckets_of(long + "other") == buckets_of(long)


def test_the_same_words_in_another_column_are_other_evidence():
    assert not set(*buckets_of("refund")) & set(*buckets_of("refund", salt=1))


def test_a_vocabulary_leaves_out_what_only_one_row_says():
    texts = ["my card", "my card", "xyzzy"]
    vocabulary = Vocabulary.learn([Prose.of(texts)], 1_000)
    assert set(vocabulary.buckets.tolist()) == set(*buckets_of("my card"))
    lengths = np.linalg.norm(vocabulary.matrix([Prose.of(texts)]).toarray(), axis=1)
    np.testing.assert_allclose(lengths[:2], 1, atol=1e-6)
    assert lengths[2] < 0.3  # it shares one run of two characters with the others


@pytest.mark.parametrize("by_word", [False, True])
@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("my card is {} thanks", "4929173650281147"),
        ("my card is {} thanks", "4929 1736 5028 1147"),
        ("ring {} today", "(415) 867-5309"),
        ("電話{}です", "8675309"),
        ("write to {}@example.org today", "Jo.Kowalski_84"),
    ],
)
def test_long_numbers_and_addresses_leave_no_trace_in_a_vocabulary(template, secret, by_word):
    def learnt(own):
        texts = [template.format(own)] * 30 + ["error 404123 on login", None] * 2
        return Vocabulary.learn([Prose.of(texts)], 10_000, by_word=by_word)

    other = secret.translate(str.maketrans("1739Kw", "2840Bz"))
    assert np.array_equal(learnt(secret).buckets, learnt(other).buckets)
    shorter = Prose.of(["error 404123 on login"]).grams(0, by_word)[0]
    assert np.isin(shorter, learnt(secret).buckets).all()

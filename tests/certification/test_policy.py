import json
import math
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sureset import InputError, SuresetWarning, calibrate, calibrate_scores
from sureset.certification.automation import MOST_POINTS, automation_curve
from sureset.certification.certify import certify
from sureset.certification.outcomes import DecisionCounts, decision_summary
from sureset.certification.selection import select
from tests.certification.populations import words
from tests.simulation import classified

CLASSES = ["repaid", "late", "fraud"]
SURE, UNSURE, RARE = [1, 0, 0], [0.4, 0.35, 0.25], [0, 0, 1]


def draw(rows, seed):
    random = np.random.default_rng(seed)
    proba = random.dirichlet([0.3, 0.2, 0.008], rows)
    return proba, np.array(CLASSES)[(proba[:, :2].cumsum(axis=1) < random.random((rows, 1))).sum(1)]


@pytest.fixture(scope="module")
def cal():
    return calibrate(*draw(1500, 0), classes=CLASSES)


@pytest.fixture(scope="module")
def policy(cal):
    return certify(cal, per_class=True, max_missed=1)


def reasons(decisions):
    return decisions.to_dict()["reason"]


@given(st.integers(0, 1000), st.sampled_from([2, 3, 17, 9000]), st.sampled_from("CF"))
def test_the_top_label_is_the_first_of_the_most_probable(seed, classes, order):
    votes = np.random.default_rng(seed).integers(1, 4, (50_000 // classes, classes))
    proba = np.asarray(votes / votes.sum(axis=1, keepdims=True), order=order)
    cal = calibrate(proba[:2], [0, 1], classes=range(classes), by_class=False)
    decisions = certify(cal, per_class=False, max_missed=1).decide(proba)
    assert np.array_equal(decisions.top, proba.argmax(axis=1))
    assert decisions.confidence == pytest.approx(proba.max(axis=1))


def test_each_row_gets_its_reason(policy):
    decisions = policy.decide([SURE, UNSURE, RARE, SURE], eligible=[True, True, True, False])
    assert decisions.top.tolist() == ["repaid", "repaid", "fraud", "repaid"]
    assert reasons(decisions) == [
        None,
        f"not confident enough: needs {math.ceil(1000 * policy.thresholds[0]) / 1000:.3f}",
        "no certified rule for this class",
        "not eligible",
    ]


def test_a_row_is_decided_alike_in_any_form(policy):
    proba = draw(200, 1)[0]
    expected = proba.astype(np.float32).max(axis=1) >= policy.thresholds[proba.argmax(axis=1)]
    frame = pd.DataFrame(proba, columns=CLASSES)[CLASSES[::-1]]
    for form in (proba, proba.astype(np.float32), proba.tolist(), frame):
        assert np.array_equal(policy.decide(form).accepted, expected)
    assert [policy.decide(row).accepted[0] for row in proba] == expected.tolist()
    assert np.array_equal(pickle.loads(pickle.dumps(policy)).decide(proba).accepted, expected)


def test_the_summary_counts_both_directions(policy):
    proba, y = draw(1500, 0)
    decisions = policy.decide(proba)
    wrong = decisions.accepted & (decisions.top != y)
    for name, certificate in zip(CLASSES, policy.certificates, strict=True):
        rule, given_it = policy.by_predicted[name], decisions.top == name
        assert rule.automated.value == decisions.accepted[given_it].mean()
        assert (rule.error.rows, wrong[given_it].sum()) == (certificate.counted, certificate.wrong)
        assert rule.missed.value == wrong[y == name].mean()
    assert words(policy).startswith(f"This rule automates about {decisions.accepted.mean():.1%}")
    assert "'fraud' is never accepted. Certifying 5% takes at least 67 rows" in words(policy)


def test_a_dict_gives_each_class_its_limit_and_never_accepts_the_rest(cal):
    policy = certify(cal, {"late": 0.1}, max_missed=1)
    every = certify(cal, 0.1, max_missed=1, per_class=True, simultaneous=False)
    assert policy.thresholds.tolist() == [math.inf, every.thresholds[1], math.inf]
    assert np.array_equal(policy.max_errors, [np.nan, 0.1, np.nan], equal_nan=True)
    assert "left out" in policy.by_predicted["repaid"].reason
    chosen = select(cal, draw(500, 1)[0], max_error={"late": 0.1})
    assert set(chosen.top[chosen.selected]) == {"late"}


def test_a_class_absent_from_calibration_is_never_accepted():
    proba, y = draw(1500, 0)
    cal = calibrate(proba[y != "fraud"], y[y != "fraud"], classes=CLASSES)
    assert certify(cal, per_class=False).decide([SURE, RARE]).accepted.tolist() == [True, False]
    chosen = select(cal, [SURE, RARE] * 50, per_class=False)
    assert chosen.selected.tolist() == [True, False] * 50


def test_eligibility_is_part_of_the_rule():
    proba, y = draw(1500, 0)
    is_clean = np.arange(1500) % 3 > 0
    cal = calibrate(proba, np.where(is_clean, y, "fraud"), classes=CLASSES)
    assert not certify(cal, max_missed=1).decide(SURE).accepted[0]
    policy = certify(cal, eligible=is_clean)
    assert policy.decide(SURE, eligible=True).accepted[0]
    assert policy.curve.overall.automated[-1] == pytest.approx(2 / 3)
    assert is_clean.flags.writeable
    with pytest.raises(InputError, match="Pass eligible="):
        policy.decide(SURE)


def test_simultaneous_shares_the_risk_among_the_classes_that_could_pass(cal):
    risks = [one.chance for one in certify(cal, per_class=True).certificates if one.chance]
    assert risks == pytest.approx([0.05, 0.05, 0.1 / 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 5}, "Did you mean 0.05"),
        ({"max_error": {"Late": 0.1}}, "Did you mean 'late'"),
        ({"max_error": {}}, "names no class"),
        ({"max_error": {"late": 0.1}, "per_class": False}, "one max_error"),
        ({"assurance": 90}, "Did you mean 0.9"),
        ({"eligible": [True]}, "eligible has 1 row but"),
        ({"eligible": np.arange(1500)}, "True or False"),
        ({"tuning": draw(1500, 0)}, "holds the calibration rows"),
        ({"tuning": [part[1:] for part in draw(1500, 0)]}, "holds the calibration rows"),
        ({"tuning": [part[:100] for part in draw(1500, 0)]}, "holds the calibration rows"),
        ({"max_missed": 2}, "Did you mean 0.02"),
        ({"max_missed": {"Late": 0.1}}, "Did you mean 'late'"),
        ({"per_class": "yes"}, "per_class must be one of"),
        ({"review_cost": 1}, "needs both"),
        ({"tolerance": 1}, "for regression"),
        ({"tuning": draw(10, 0)[0]}, "a pair"),
    ],
)
def test_bad_options_are_explained(cal, options, message):
    with pytest.raises(InputError, match=message):
        certify(cal, **options)


def test_only_split_calibrations_with_probabilities_certify(cal):
    proba, y = draw(100, 1)
    for use in (certify, lambda cal: select(cal, proba)):
        with pytest.raises(InputError, match="method='split'"):
            use(replace(cal, method="oob"))
        with pytest.raises(InputError, match="needs probabilities"):
            use(calibrate_scores(1 - proba, y, classes=CLASSES))


def test_bad_probabilities_and_damaged_policies_are_refused(policy):
    with pytest.raises(InputError, match=r"row 5000 .* missing"):
        policy.decide([SURE] * 5000 + [[np.nan, 0, 0]])
    for damage in ({"rule": replace(policy.rule, answers=4)}, {"eligible": np.ones(3, bool)}):
        with pytest.raises(InputError):
            replace(policy, **damage)


def test_review_replaces_a_reason_and_audit_keeps_what_the_rule_said(policy):
    decisions = policy.decide([SURE, UNSURE, SURE, SURE, UNSURE])
    guarded = decisions.sent_to_review([1, 0, -1, -1, -1], ["blank", "new category"])
    audited = guarded.audited(0.5, [0.1, 0.1, 0.1, 0.9, 0.1])
    assert reasons(guarded)[:3] == ["new category", "blank", None]
    assert reasons(audited) == ["audit", "audit", "audit", None, "audit"]
    assert audited.passed.tolist() == guarded.accepted.tolist() == [0, 0, 1, 1, 0]
    assert decisions.accepted.tolist() == [1, 0, 1, 1, 0]


def test_counts_add_across_chunks_with_different_reasons(policy):
    proba, y = draw(900, 1)
    labels, codes = pd.Index(CLASSES).get_indexer(y), np.where(np.arange(900) > 850, 0, -1)
    last = policy.decide(proba[400:]).sent_to_review(codes[400:], ["blank"])
    counts = DecisionCounts.of(policy.decide(proba[:400]), labels[:400])
    counts += DecisionCounts.of(last, labels[400:])
    whole = policy.evaluate(policy.decide(proba).sent_to_review(codes, ["blank"]), y)
    assert decision_summary(counts, policy).to_dict() == whole.to_dict()
    assert whole.accepted + sum(whole.to_review.values()) == 900


def test_one_bad_class_breaks_its_own_promise_but_not_a_shared_one(cal, policy):
    proba, y = [SURE] * 1000 + [[0, 1, 0]] * 20, ["repaid"] * 1010 + ["late"] * 9 + ["moved"]
    with pytest.warns(SuresetWarning, match="moved"):
        own, shared = (
            p.evaluate(p.decide(proba, partial=True), y)
            for p in (policy, certify(cal, per_class=False, max_missed=1))
        )
    verdicts = [row.verdict for row in own.by_predicted.values()]
    assert verdicts == ["as promised", "below promise", "none accepted"]
    assert (own.verdict, shared.verdict) == ("below promise", "as promised")
    assert own.by_predicted["late"].error.value == 11 / 20


def test_the_curve_is_bounded_and_matches_a_direct_count(cal):
    curve, (proba, y) = automation_curve(cal), draw(1500, 0)
    confidence, top = certify(cal).decide(proba).confidence, np.array(CLASSES)[proba.argmax(axis=1)]
    for part, rows in ((curve.overall, top != ""), (curve.by_predicted["late"], top == "late")):
        accepted = confidence[rows] >= part.thresholds[:, None]
        assert len(accepted) <= MOST_POINTS
        assert part.automated[-1] == 1
        assert np.array_equal(part.automated, accepted.mean(axis=1))
        assert np.array_equal(part.wrong, (accepted & (top != y)[rows]).sum(axis=1))
    assert "weakens the certificate" in words(curve)


def test_select_follows_a_case_worked_by_hand():
    # Of 99 rows, the wrong ones stand at 0.8 and 0.6 (ten): p is 0.01, 0.02 or 0.12.
    first = np.array([0.9] * 88 + [0.8] + [0.6] * 10)
    cal = calibrate(np.column_stack([first, 1 - first]), [0] * 88 + [1] * 11)
    for at_two_percent, expected in ((10, 20), (9, 10), (0, 10)):
        new = np.repeat([0.9, 0.8, 0.6], [10, at_two_percent, 40 - at_two_percent])
        chosen = select(cal, np.column_stack([new, 1 - new]), max_error=0.051)
        assert chosen.selected.tolist() == [True] * expected + [False] * (50 - expected)


def test_select_refuses_a_small_batch(cal):
    with pytest.raises(InputError, match="Use certify"):
        select(cal, [SURE] * 49)


@pytest.mark.parametrize("rows", [0, 60])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_class": False},
        {"per_class": False, "max_error": 0.0001},
        {"max_error": {"repaid": 0.02, "late": 0.1}, "simultaneous": True},
        {"eligible": np.zeros(1500, bool)},
    ],
)
def test_every_result_prints_and_converts(cal, options, rows):
    policy, (proba, y) = certify(cal, **options), draw(rows, 1)
    decisions = policy.decide(proba, eligible=np.ones(rows, bool))
    unlabelled = decision_summary(DecisionCounts.of(decisions), policy)
    chosen = select(cal, draw(60, 1)[0])
    labelled = policy.evaluate(decisions, y)
    for result in (policy, policy.curve, decisions, unlabelled, labelled, chosen):
        assert "nan" not in words(result)
        assert "<table>" in result._repr_html_() or not policy.error.rows
        assert json.dumps(result.to_dict(), allow_nan=False)
        assert len(result.to_frame().columns) > 1
    assert "calibration" not in policy.to_dict()


def test_shared_rows_are_noticed_even_where_the_probabilities_tie():
    random = np.random.default_rng(0)

    def rows():
        first = random.integers(0, 21, 3000) / 20
        return np.column_stack([first, 1 - first]), (random.random(3000) > first) * 1

    proba, y = rows()
    with pytest.raises(InputError, match="holds the calibration rows"):
        certify(calibrate(proba, y), tuning=(proba[1:], y[1:]))
    for _ in range(30):
        assert certify(calibrate(*rows()), tuning=rows()).automated.value > 0


def test_the_frame_has_the_inputs_index_and_what_the_command_line_writes(policy):
    frame = pd.DataFrame([SURE, UNSURE], columns=CLASSES, index=[7, 3])
    joined = frame.join(policy.decide(frame).to_frame())
    assert joined.loc[7, "decision"] == "repaid"
    assert joined.loc[7, "error"] == pytest.approx(policy.by_predicted["repaid"].error.value, 0.01)
    assert joined.loc[3, ["decision", "error"]].isna().all()
    assert joined["confidence"].tolist() == pytest.approx([1, 0.4])


def test_confidences_that_round_to_one_are_ranked_by_what_is_left_for_the_others():
    random = np.random.default_rng(0)
    margin = random.uniform(20, 60, 3000)
    y = (random.random(3000) < np.where(margin < 30, 0.4, 0.005)) * 1
    proba = np.column_stack([1 / (1 + np.exp(-margin)), np.exp(-margin)]).astype(np.float32)
    assert (proba[:, 0] == 1).all()
    policy = certify(calibrate(proba, y), max_missed=1)
    assert policy.automated.value > 0.75
    assert "needs 0.99999999" in reasons(policy.decide([[1, 1e-9]]))[0]
    with pytest.warns(SuresetWarning, match="no probability"):
        tied = certify(calibrate(proba.astype(np.float16), y), max_missed=1)
    assert not tied.automated.value
    assert "tie at the highest confidence" in tied._blocks()[0]
    assert "logits=True" in tied._blocks()[0]


def test_twenty_rows_are_too_few_to_tell():
    cal = calibrate([[0.9, 0.1]] * 20 + [[0.1, 0.9]] * 20, [0] * 18 + [1] * 20 + [0] * 2)
    for own in certify(cal, per_class=True).by_predicted.values():
        assert "too early to tell" in own.reason


def test_a_tightened_rule_accepts_less_and_a_withheld_one_says_why(cal, policy):
    tighter = policy.tightened(0.5)
    assert 0 < tighter.automated.value < policy.automated.value
    assert tighter.max_errors.tolist() == policy.max_errors.tolist()
    halved = certify(cal, 0.025, per_class=True, max_missed=1)
    assert tighter.thresholds.tolist() == halved.thresholds.tolist()
    rows = [SURE, [0, 1, 0]]
    assert reasons(policy.withheld("stale", ["late"]).decide(rows)) == [None, "stale"]
    pooled = certify(cal, per_class=False).withheld("stale", ["late"])
    assert reasons(pooled.decide(rows)) == ["stale", "stale"]
    assert "withheld, so every row goes to review: stale" in words(pooled)


def test_a_rule_for_eligible_rows_is_certified_again_for_all_rows():
    proba, y = draw(1500, 0)
    is_clean = np.arange(1500) % 3 > 0
    cal = calibrate(proba, np.where(is_clean, y, "fraud"), classes=CLASSES)
    assert not certify(cal, eligible=is_clean)._for_all_rows().decide(SURE).accepted[0]


@pytest.mark.parametrize("classes", [2, 100])
def test_the_first_block_is_short_at_any_number_of_classes(classes):
    proba, y = classified(np.random.default_rng(0), 6000, classes, sharpness=15)
    opening = certify(calibrate(proba, y, classes=range(classes)))._blocks()[0]
    assert opening.startswith("This rule automates")
    assert "missed" in opening
    assert len(opening) < 700


def test_a_figure_that_is_over_its_limit_within_noise_is_named_as_such(policy):
    decisions = policy.decide([SURE] * 200, partial=True)
    opening = policy.evaluate(decisions, ["repaid"] * 187 + ["late"] * 13)._blocks()[0]
    assert "are wrong, against a limit of 5%" in opening
    assert "not confirmed: error is 6.5% for 'repaid', over the limit of 5%" in opening
    assert "as promised" not in opening


def test_sets_by_class_have_their_say_in_an_old_rule_whether_or_not_they_are_given():
    overruled = []
    for max_error in (0.02, 0.1, 0.3):
        proba, y = classified(np.random.default_rng(0), 4000, prior=[0.85, 0.1, 0.05])
        cal = calibrate(proba, y, by_class=True)
        policy = certify(cal, max_error, alpha=0.3)
        assert not any("its set" in reason for reason in policy._statement.summary.to_review)
        policy = replace(policy, rule=replace(policy.rule, obeys_sets=True))
        own, given = policy.decide(proba), policy.decide(proba, sets=cal.predict(proba, 0.3))
        assert (own.reason_codes == given.reason_codes).all()
        overruled.append("its set holds only other answers" in own.to_dict()["reason"])
    assert any(overruled)
    assert not all(overruled)

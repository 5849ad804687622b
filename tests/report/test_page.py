import html
import re
import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB
from typer.testing import CliRunner

from sureset import InputError, calibrate, certify, certify_answers
from sureset._base.display import percent
from sureset.cli import app
from sureset.evaluation.profile import IntervalProfile
from sureset.jobs import wording
from sureset.jobs.summary import Summary
from sureset.pipeline.comparison.compare import compare
from sureset.report.page import render, write_report


def titles(page):
    return [html.unescape(title) for title in re.findall(r"<figure>\s*<h3>(.*?)</h3>", page)]


@pytest.fixture(scope="module")
def summary(summary_for):
    return summary_for(("no", "yes"), 1_000)


@pytest.fixture(scope="module")
def page(summary):
    return render(summary, title="loans")


def test_the_answer_comes_first_and_then_every_figure(summary, page):
    assert (
        page.index(summary.answer[0][:40]) < page.index("<figure>") < page.index("<h2>The details")
    )
    assert f"<strong>{percent(summary['policy'].automated.value)}</strong> of rows are auto" in page
    assert titles(page) == [
        "Automation against error",
        "Automation against error, by label",
        "Coverage, by true class",
        "Mean set size",
        "Mean set size, by true class",
        "One-label sets",
        "One-label sets, by true class",
        "One-label error",
        "One-label error, by the label given",
        "Error of a lone 'no'",
        "Error of a lone 'yes'",
    ]
    assert page.index("(to a person)") < page.index("<figure>")
    assert page.index("against error, by label") < page.index("<details>") < page.index("Mean set")
    assert "<bdi>95% interval</bdi>" in page


def test_the_opening_says_which_classes_are_automated(summary):
    calibration = summary["calibration"]
    opening = wording.rule(certify(calibration, {"yes": 0.1}))[0]
    assert "Rows that the model calls 'no' all go to review." in opening
    assert "Both classes share" in wording.rule(certify(calibration, 0.1, per_class=False))[1]
    assert len(wording.rule(certify(calibration, 0.0001))) == 1


def test_the_key_rates_follow_the_rule_and_name_the_class_that_is_missed(summary, page):
    rules = summary["policy"].by_predicted
    worst = max(rules, key=lambda name: rules[name].missed.value)
    missed = f"of the true {worst!r} rows are missed <small>"
    text = html.unescape(page)
    assert text.index("This rule") < text.index(missed) < text.index("Every row also gets")


def test_a_single_answer_is_drawn_once():
    confidence = np.random.default_rng(0).random(500)
    policy = certify_answers(confidence, confidence > 0.2, max_error=0.1)
    assert titles(render(Summary(figures=[policy]), title="")) == ["Automation against error"]


def test_a_withheld_rule_gives_its_cause_and_no_other_advice(summary):
    assert wording.rule(summary["policy"].withheld("the law changed")) == [
        "The rule is withheld, so every row goes to review: the law changed."
    ]


def test_a_rule_that_never_gives_the_rare_class_says_so():
    rng = np.random.default_rng(0)
    rare = rng.beta(0.5, 12, 3_000).clip(max=0.45)
    y = np.where(rng.random(3_000) < rare, "yes", "no")
    calibration = calibrate(np.c_[1 - rare, rare], y, classes=("no", "yes"))
    assert "Its only decision is 'no'." in wording.rule(certify(calibration, 0.05))[0]


def test_ids_are_unique_and_every_reference_is_within_the_page(page):
    ids = re.findall(r' id="([^"]*)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|src="|url\()#?([^")]*)', page)) == set(ids) != set()


def test_matplotlibs_settings_neither_change_nor_matter(summary, page):
    with mpl.rc_context({"text.usetex": True, "font.size": 30}):
        before = dict(mpl.rcParams.copy().items())
        assert render(summary, title="loans") == page
        assert dict(mpl.rcParams.copy().items()) == before


def test_a_thousand_classes_all_get_a_row_and_no_more_figures(summary_for):
    page = render(summary_for(tuple(f"c{at}" for at in range(1_000)), 3_000), title="many")
    assert len(titles(page)) == 13
    assert len(set(re.findall(r"<th>(c\d+)<", page))) == 1_000
    assert sum(map(len, re.findall("<svg.*?</svg>", page))) < 200_000


def test_a_comparison_has_a_line_to_a_score_and_the_best_by_class():
    result = compare(
        *load_iris(return_X_y=True),
        estimator=GaussianNB(),
        scores=("hinge", "aps"),
        alphas=(0.1, 0.2),
        by_class=False,
    )
    page = render(Summary(figures=[result]), title="iris")
    assert page.count("<bdi>hinge</bdi>") == page.count("<bdi>aps</bdi>") == 4
    assert f"Coverage, by true class ({result.advice.score})" in titles(page)
    assert f"One-label error ({result.advice.score})" in titles(page)
    assert "From the test rows of all runs" in page


def test_intervals_have_figures_of_their_own():
    alphas, widths = np.array([0.1, 0.2]), np.array([4e5, 3e5])
    profile = IntervalProfile(alphas, 1 - alphas, widths, widths, 0.1, widths, 1 - alphas)
    page = render(Summary(figures=[profile]), title="prices")
    assert titles(page)[2:] == ["Mean width", "Interval score"]
    assert ">400k</text>" in page


def test_a_failure_leaves_the_earlier_report(summary, tmp_path):
    path, policy = tmp_path / "report.html", summary.figures[1]
    path.write_text("earlier")
    with pytest.raises(InputError, match="alpha"):
        write_report(
            path, Summary(facts={"alpha": 2}, figures=[policy, *summary.figures]), title=""
        )
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_commands_say_which_rows_the_figures_come_from(draw_rows, tmp_path):
    def table(name, seed):
        rows = zip(*draw_rows("ab", 400, seed), strict=True)
        (tmp_path / name).write_text("a,b,y\n" + "".join(f"{a},{b},{y}\n" for (a, b), y in rows))
        return tmp_path / name

    def sources(*words):
        outcome = CliRunner().invoke(app, [*map(str, words), "--report", str(tmp_path / "r.html")])
        assert outcome.exit_code == 0, outcome.output
        return re.findall(r"From the (\w+) rows", (tmp_path / "r.html").read_text("utf-8"))

    model = tmp_path / "m.sureset"
    calibrate = "calibrate", table("c.csv", 0), "--target", "y", "-o"
    assert sources(*calibrate, tmp_path / "pooled", "--no-by-class") == ["calibration"] * 4
    # With a threshold for each class, these rows' coverage holds by construction and is not drawn.
    assert sources(*calibrate, model) == ["calibration"] * 3
    assert sources("evaluate", model, table("e.csv", 1)) == ["calibration"] + ["evaluated"] * 4


def test_drawing_needs_no_pyplot():
    code = (
        "import sys; from sureset.report import page; "
        "page.drawn(lambda ax: ax, 'f'); sys.exit('matplotlib.pyplot' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

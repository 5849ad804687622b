import dataclasses
import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from sureset import InputError, across_levels, calibrate, certify, plot
from sureset.evaluation.profile import IntervalProfile

ALPHAS = np.array([0.01, 0.1, 0.2])


def axes():
    return Figure().add_subplot()


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(scope="module")
def results(summary_for):
    return summary_for(("a", "b", "c"), 2_000).figures


@pytest.mark.parametrize(
    ("draw", "field"),
    [
        (plot.coverage, "coverage"),
        (plot.set_size, "mean_size"),
        (plot.singleton_rate, "singleton_rate"),
    ],
)
def test_lines_are_the_profiles_numbers(results, draw, field):
    profile, ax = results[0], axes()
    assert draw(profile, ax=ax) is ax
    np.testing.assert_array_equal(
        lines(ax)["all rows"].T, [1 - profile.alphas, getattr(profile, field)]
    )
    by_class = lines(draw(profile, by_class=True, ax=axes()))
    for at, name in enumerate("abc"):
        np.testing.assert_array_equal(
            by_class[name][:, 1], getattr(profile, f"class_{field}")[:, at]
        )
    assert legend(draw({"one": profile, "two": profile}, ax=axes()))[:2] == ["one", "two"]


def test_singleton_error_comes_with_each_estimate(results):
    profile = results[0]
    overall = lines(plot.singleton_error(profile, ax=axes()))
    by_label = lines(plot.singleton_error(profile, by_predicted=True, ax=axes()))
    own = lines(plot.label_error(profile, "b", ax=axes()))
    for line, expected in [
        (overall["observed"], profile.singleton_error),
        (overall["estimate from calibration"], profile.estimated),
        (overall["exact estimate"], profile.exact),
        (by_label["smoothed estimate"], profile.smoothed),
        (by_label["b"], profile.label_error[:, 1]),
        (own["observed"], profile.label_error[:, 1]),
        (own["estimate from calibration"], profile.label_estimated[:, 1]),
        (own["upper estimate"], profile.label_posterior[:, 1]),
    ]:
        np.testing.assert_array_equal(line[:, 1], expected)


def test_estimates_are_clipped_and_noise_is_a_gap(draw_rows):
    profile = across_levels(calibrate(*draw_rows("ab", 300)), alphas=ALPHAS)
    profile = dataclasses.replace(profile, exact=np.array([-0.1, 0.2, 1.4]), smoothed=np.ones(3))
    drawn = lines(plot.singleton_error(profile, ax=axes()))
    np.testing.assert_array_equal(drawn["exact estimate"][:, 1], [np.nan, 0.2, 1])
    assert "smoothed estimate (above the scale)" in drawn
    assert "estimate from calibration" not in drawn


def test_of_many_classes_the_worst_are_named_and_a_band_spans_the_rest(summary_for):
    profile = summary_for(tuple(range(26)), 2_000).figures[0]
    order = np.argsort(profile.class_coverage.mean(axis=0))
    ax = plot.coverage(profile, by_class=True, ax=axes())
    assert legend(ax) == [*map(str, order[:4]), "range of the other 22", "promised"]
    heights, others = (
        ax.collections[0].get_paths()[0].vertices[:, 1],
        profile.class_coverage[:, order[4:]],
    )
    assert set(heights) == {*others.min(axis=1), *others.max(axis=1)}


def test_a_policy_is_marked_with_its_point_and_limits(results):
    policy = results[1]
    drawn, curve = lines(plot.automation(policy, ax=axes())), policy.curve.overall
    np.testing.assert_array_equal(drawn["one threshold for all"].T, [curve.automated, curve.error])
    assert drawn["the certified rule"].tolist() == [[policy.automated.value, policy.error.value]]
    assert set(drawn["limit, 10%"][:, 1]) == {0.1}
    by_label = lines(plot.automation(policy, by_predicted=True, ax=axes())).values()
    points = [line[0].tolist() for line in by_label if len(line) == 1]
    assert points == [[r.automated.value, r.error.value] for r in policy.by_predicted.values()]
    mixed = certify(policy.calibration, {"a": 0.05, "b": 0.2})
    assert "limits, 5% to 20%" in legend(plot.automation(mixed, ax=axes()))
    assert legend(plot.automation(policy.curve, ax=axes())) == [
        "one threshold for all",
        "95% interval",
    ]


def test_labels_stay_text(summary_for, awkward):
    ax = plot.coverage(summary_for(awkward, 1_000).figures[0], by_class=True, ax=axes())
    shown = legend(ax)
    assert shown[:4] == list(awkward[:4])
    assert shown[4] == r"\u732b\u3068\u72ac"
    assert len(shown[5]) <= 60
    ax.figure.savefig(
        io.BytesIO(), format="png"
    )  # Bad maths would raise, and a missing glyph warn.


@pytest.mark.parametrize(
    "draw", [plot.coverage, plot.set_size, plot.singleton_rate, plot.singleton_error]
)
def test_undefined_rates_are_said_and_not_drawn(summary_for, draw):
    profile = summary_for(tuple(range(8)), 300).figures[0]
    arrays = {f.name: getattr(profile, f.name) * np.nan for f in dataclasses.fields(profile)[2:]}
    option = "by_predicted" if draw is plot.singleton_error else "by_class"
    for split in (False, True):
        ax = draw(dataclasses.replace(profile, **arrays), ax=axes(), **{option: split})
        assert ax.texts[0].get_text().startswith("No ")
    ax.figure.savefig(io.BytesIO(), format="svg")


def test_intervals():
    widths, bins, covered = np.array([np.inf, 4, 3]), np.array([2.0, 6]), np.array([0.85, 0.95])
    profile = IntervalProfile(ALPHAS, 1 - ALPHAS, widths, widths + 1, 0.1, bins, covered)
    for draw, expected in [
        (plot.coverage, 1 - ALPHAS),
        (plot.interval_width, [np.nan, 4, 3]),
        (plot.interval_score, [np.nan, 5, 4]),
        (plot.coverage_by_width, covered),
    ]:
        np.testing.assert_array_equal(lines(draw(profile, ax=axes()))["all rows"][:, 1], expected)
    endless = dataclasses.replace(profile, mean_width=widths * np.inf, width_bins=bins * np.inf)
    for draw in (plot.interval_width, plot.coverage_by_width):
        assert draw(endless, ax=axes()).texts[0].get_text() == "Every interval is infinite"


def test_without_axes_a_new_figure_is_made(results):
    from matplotlib import pyplot

    figures = [plot.coverage(results[0]).figure for _ in range(2)]
    assert figures[0] is not figures[1]
    for figure in figures:
        pyplot.close(figure)


def test_slips_are_named(results):
    profile, policy = results
    for slip, message in [
        (lambda: plot.coverage(policy), "across_levels"),
        (lambda: plot.interval_width(profile), "mean_width"),
        (lambda: plot.coverage({"a": profile}, by_class=True), "one profile"),
        (lambda: plot.automation(profile), "policy or an automation curve"),
        (lambda: plot.label_error(profile, "B"), "Did you mean 'b'"),
        (lambda: plot.coverage(profile, alpha=95, ax=axes()), "0.05"),
        (lambda: plot.coverage(profile, ax=Figure()), "one matplotlib Axes"),
    ]:
        with pytest.raises(InputError, match=message):
            slip()

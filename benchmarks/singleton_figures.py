"""Figures 1 to 5 of Linusson et al., on the hepatitis data, by their protocol.

python -m benchmarks.singleton_figures [--short] [--output hepatitis.png]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sureset
from benchmarks import datasets
from benchmarks.singleton_paper import FULL, SHORT
from benchmarks.tables import print_table
from sureset.plot.chart import GREY, Chart

ALPHAS = "0.01:0.5:0.01"


def profile(by_class: bool, settings: dict):
    X, y = datasets.load("hepatitis")
    protocol = {"scores": ["hinge"], "alphas": ALPHAS, "calibration_size": 0.25, "smooth": True}
    return sureset.compare(X, y, by_class=by_class, **protocol, **settings).profiles["hinge"]


def panels(overall, by_class) -> dict[str, tuple[str, dict, dict]]:
    """For each panel: what it measures, its observed lines, and its estimates."""
    names = by_class.class_names
    wrong_alone = dict(zip(names, by_class.label_error.T, strict=True))
    all_alone = {"all one-label sets": by_class.singleton_error}
    estimates = {"Eq. 7": by_class.exact, "Eq. 8": by_class.smoothed}

    def class_errors(one):
        return dict(zip(names, 1 - one.class_coverage.T, strict=True))

    missed, wrong = "Sets that miss the label", "One-label sets wrong"
    found = {
        "1a. One threshold": (missed, {"all rows": 1 - overall.coverage}, {}),
        "1b. One threshold, by true class": (missed, class_errors(overall), {}),
        "2. A threshold for each class": (missed, class_errors(by_class), {}),
        "3. One-label sets": (wrong, all_alone, {}),
        "4a. With the estimates": (wrong, all_alone, estimates),
        "4b. By the label given": (wrong, wrong_alone, estimates),
    }
    for letter, name, own in zip("ab", names, by_class.label_posterior.T, strict=True):
        found[f"5{letter}. {name} alone"] = (wrong, {name: wrong_alone[name]}, {"Eq. 13": own})
    return found


def draw(alphas, found) -> Figure:
    figure = Figure(figsize=(14, 7), layout="constrained")
    for ax, (title, panel) in zip(figure.subplots(2, 4).flat, found.items(), strict=True):
        measure, observed, estimates = panel
        chart = Chart(ax, "alpha", measure)
        for series, (name, values) in enumerate(observed.items()):
            chart.line(alphas, values, name, series, marker="")
        for (name, values), dashes in zip(estimates.items(), (":", "-."), strict=False):
            chart.line(alphas, values, name, color=GREY, marker="", linestyle=dashes)
        chart.guide(alphas, alphas, "alpha")
        ax.set(title=title, ylim=(0, 0.8))
        chart.finish()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="2 x 10 folds of 50 trees")
    parser.add_argument("--output", type=Path, default=Path("hepatitis.png"))
    options = parser.parse_args()
    overall, by_class = (profile(one, SHORT if options.short else FULL) for one in (False, True))
    found, at = panels(overall, by_class), np.abs(overall.alphas - 0.1).argmin()
    draw(overall.alphas, found).savefig(options.output, dpi=80)
    rows = [
        (title, ", ".join(f"{name} {line[at]:.3f}" for name, line in (seen | estimates).items()))
        for title, (_, seen, estimates) in found.items()
    ]
    print_table(("figure", "error at alpha 0.1"), rows)


if __name__ == "__main__":
    main()

"""Which score a comparison speaks for, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sureset.comparison.measuring import Measurement
from sureset.comparison.protocol import Protocol
from sureset.display import level, percent
from sureset.inputs.labels import Label

_AIMS = {"size": "smaller sets", "singletons": "more one-label sets"}
# A class this far below the promise is worth a sentence, once noise can't explain it.
_NOTABLE_SHORTFALL = 0.02


@dataclass(frozen=True)
class Advice:
    score: str
    sentences: tuple[str, ...]


def advise(
    scores: Sequence[Measurement], protocol: Protocol, objective: str, classes: Sequence[Label]
) -> Advice:
    """Stay with the first score, unless another beats it by more than the noise of the runs."""
    first, aim = scores[0], _AIMS[objective]

    def beats(one: Measurement, other: Measurement) -> bool:
        gain = other._costs - one._costs
        return bool(gain.mean() > protocol.margin(gain))

    better = [one for one in scores if beats(one, first)]
    chosen = min(better, key=lambda one: one._costs.mean(), default=first)
    others = [one for one in scores if one is not chosen]
    beaten = [one for one in others if beats(chosen, one)]
    level_with = [one for one in others if one not in beaten]
    opening = f"Use {chosen.score}. At" if others else f"With {chosen.score}, at"
    sentences = [
        f"{opening} a promised {level(1 - chosen.alpha)}, the sets held the true label on "
        f"{percent(chosen.coverage.mean)} of test rows, with {chosen.mean_size.mean:.2f} labels on "
        f"average and a single label on {percent(chosen.singleton_rate.mean)} of rows."
    ]
    reasons = []
    if beaten:
        reasons.append(f"It gave {aim} than {_names(beaten)}, by more than the noise between runs.")
        if objective == "size" and any(one.empty_rate.mean for one in (chosen, *beaten)):
            reasons.append("That counts an empty set as two labels, since both need review.")
        reasons += _at_equal_coverage(chosen, min(beaten, key=lambda one: one._costs.mean()))
    if level_with and len(protocol) == 1:
        reasons.append(
            "One run can't tell scores apart, so this is just the first. Give more seeds."
        )
    elif level_with:
        why = "it comes first in the list" if chosen is first else "it did best on average"
        reasons.append(f"These runs can't tell it from {_names(level_with)}; {why}.")
    sentences += [" ".join(reasons)] if reasons else []
    return Advice(chosen.score, (*sentences, *_cautions(chosen, classes)))


def _names(scores: Sequence[Measurement]) -> str:
    *most, last = (one.score for one in scores)
    return f"{', '.join(most)} and {last}" if most else last


def _at_equal_coverage(chosen: Measurement, rival: Measurement) -> Iterator[str]:
    """Part of a gain can be no more than covering fewer rows."""
    if rival.coverage.mean > chosen.coverage.mean:
        yield (
            f"The nearest, {rival.score}, covered more ({percent(rival.coverage.mean, 2)} against "
            f"{percent(chosen.coverage.mean, 2)}); at equal coverage it has "
            f"{rival.matched_size.mean:.2f} labels against {chosen.matched_size.mean:.2f}."
        )


def _cautions(chosen: Measurement, classes: Sequence[Label]) -> Iterator[str]:
    if chosen.compliance == "non-compliant":
        yield (
            "That coverage is below the compliance bound. The bound ignores the calibration rows' "
            "own noise, so try more seeds before you distrust the sets."
        )
    if chosen.short_runs:
        yield "Some runs had too few calibration rows for this level, so a label was in every set."
    coverage = chosen.class_coverage
    shortfall = 1 - chosen.alpha - coverage.mean
    is_short = shortfall > np.maximum(coverage.deviation, _NOTABLE_SHORTFALL)
    if is_short.any():
        worst = int(np.where(is_short, shortfall, 0).argmax())
        yield (
            f"The class {classes[worst]!r} was covered only {percent(coverage.mean[worst])} of the "
            "time. A class has a promise of its own only when calibrated by class, on enough rows."
        )

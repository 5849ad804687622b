"""The scores that a sweep tries. The first of each list is the simple choice."""

from sureset.scores import HCS, RAPS, SAPS, SOCOP, Hinge, Ratio, Tempered
from sureset.scores.base import BY_NAME, Score

FAMILIES = ("auto", *BY_NAME)
_TEMPERATURES = (0.25, 0.5, 2.0)
# The log loss has much the wider range, so the sets change fastest as its weight nears 0.
_BRIER_SHARES = ((0.0, 1.0), (0.8, 0.2), (0.95, 0.05), (1.0, 0.0))
_VARIANTS: dict[str, list[Score]] = {
    "hcs": [HCS(*weights) for weights in _BRIER_SHARES],
    "ratio": [Ratio(power) for power in (0.0, 0.5, 2.0, 4.0)],
    "socop": [SOCOP(lam) for lam in (0.03, 0.3, 1.0)],
    "raps": [RAPS(lam, k_reg) for lam in (0.001, 0.1) for k_reg in (1, 3)],
    "saps": [SAPS(lam) for lam in (0.02, 0.1, 0.5)],
}


def candidates(family: str, objective: str, *, same_rows: bool, smooth: bool) -> list[Score]:
    """A short list, because each formula must be compiled and each extra score invites luck."""
    if family != "auto":
        simple = BY_NAME[family]()
        # HCS is kept as published: only its weights are searched.
        temperatures = () if family == "hcs" or same_rows else _TEMPERATURES
        return [simple, *_VARIANTS.get(family, []), *(Tempered(simple, t) for t in temperatures)]
    usual: dict[str, list[Score]]
    if same_rows:
        # Lucky rows would both win the choice and lower the threshold. So start from the score
        # that usually wins, and keep as rivals only those that sometimes win by a lot.
        usual = {"size": [Ratio(0.5), Hinge()], "singletons": [SOCOP(0.2), Ratio(2.0), Hinge()]}
    else:
        ratios = [Ratio(power) for power in (0.5, 1.0, 2.0)]
        socops = [SOCOP(0.1), SOCOP(0.3), *(Tempered(SOCOP(0.1), t) for t in (0.5, 2.0))]
        usual = {
            "size": [Hinge(), *ratios, *(Tempered(Hinge(), t) for t in _TEMPERATURES)],
            "singletons": [Hinge(), *ratios[1:], *socops],
        }
    # Smoothing would break the ratio's tie of all top labels by dropping some of them at random.
    return [score for score in usual[objective] if not (smooth and isinstance(score, Ratio))]

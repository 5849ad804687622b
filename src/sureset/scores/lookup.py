"""From what the user passes as `nonconformity` to a score object."""

from typing import Any

from sureset.errors import InputError
from sureset.inputs.options import check_choice
from sureset.scores.base import BY_NAME, OwnFunction, Score


def as_score(nonconformity: Any) -> Score:
    """A name, a score object or the user's own function, as a score object."""
    if isinstance(nonconformity, Score):
        return nonconformity
    if isinstance(nonconformity, type) and issubclass(nonconformity, Score):
        raise InputError(f"Pass a score object, not its class: {nonconformity.__name__}(...).")
    if callable(nonconformity):
        return OwnFunction(nonconformity)
    if isinstance(nonconformity, str) and nonconformity == "auto":
        raise InputError(
            "'auto' needs rows of its own to choose on. Call sureset.tune on other rows and pass "
            "its .nonconformity, or use ConformalClassifier."
        )
    check_choice(nonconformity, "nonconformity", BY_NAME)
    return BY_NAME[nonconformity]()

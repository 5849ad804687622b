"""The exception and warning types, and the phrases that their messages share."""

import difflib
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

_PACKAGE_FOLDER = str(Path(__file__).parents[1])
_EXTRAS = {
    "dask": "'dask[distributed]'",
    "mlflow": "mlflow-skinny",
    "serve": "fastapi 'uvicorn[standard]'",
    "text": "huggingface-hub onnx onnxruntime tokenizers",
}


class InputError(ValueError):
    """Bad input. The message names the cause and the fix.

    Examples
    --------
    >>> import sureset
    >>> try:
    ...     sureset.calibrate_regression([1, 2, 3], [1, 2])
    ... except InputError as error:
    ...     print(str(error).split(". ")[-1])
    Give one for each row.
    """


class DriftError(InputError):
    """A batch is plainly unlike the data that the model was built on.

    Examples
    --------
    >>> import sureset
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> clf = sureset.ConformalClassifier("forest", trees=10, max_error=0.2).fit(X, y)
    >>> try:
    ...     clf.decide(1000 * X)
    ... except DriftError:
    ...     print("The units have changed.")
    The units have changed.
    """


class SuresetWarning(UserWarning):
    """The result stands, but something about it needs the user's attention.

    Examples
    --------
    Three calibration rows are too few for 90% intervals, which are then infinite:

    >>> import sureset
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     _ = sureset.calibrate_regression([0, 0, 0], [1, 2, 3]).predict([0], alpha=0.1)
    >>> caught[0].category.__name__
    'SuresetWarning'
    """


def warn(message: str) -> None:
    """Warn, pointing at the user's line and not at ours."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SuresetWarning, stacklevel=level)


def require(condition: object, problem: str) -> None:
    """Raise `InputError` unless the condition holds."""
    if not condition:
        raise InputError(problem)


def how_to_install(extra: str) -> str:
    """Someone who installed a wheel or a git URL has no folder."""
    return (
        f"In sureset's folder, run: pip install '.[{extra}]' "
        f"(or anywhere: pip install {_EXTRAS[extra]})"
    )


def listing(values: Iterable[object], most: int = 6) -> str:
    """Quote a few values for a message.

    >>> listing("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    items = list(values)
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def subject(values: Iterable[object], one: str, several: str) -> str:
    """The start of a sentence about some values, in the right number.

    >>> subject("ab", "The class {} is", "The classes {} are")
    "The classes 'a', 'b' are"
    """
    items = list(values)
    return (one if len(items) == 1 else several).format(listing(items))


def suggestion(typed: object, known: Iterable[object]) -> str:
    """Guess what was meant, as a sentence with a leading space, or nothing.

    >>> suggestion("Clas", ["class", "age"])
    " Did you mean 'class'?"
    """
    by_folded = {str(name).casefold(): name for name in known}
    close = difflib.get_close_matches(str(typed).casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""

"""Every public name is documented in the numpydoc style, and has real types."""

import inspect
import re
import types
import typing
from pathlib import Path

import pytest

import sureset
import sureset.dask
import sureset.plot
from sureset._base.display import Result
from sureset.conformal.cross import CrossCalibration
from sureset.conformal.regression.joint import JointCalibration

ROOT = Path(__file__).parent.parent
# A result's other methods are for the rest of the package.
METHODS = {
    *("at", "class_frame", "contains", "decide", "evaluate", "fit", "label", "p_values", "predict"),
    *("predict_distribution", "predict_interval", "predict_proba", "predict_set", "quantile"),
    *("probability_above", "recalibrate", "resume", "select", "shortlists", "status", "threshold"),
    *("thresholds", "update", "backtest_", "calibration_", "policy_", "reliance_", "__call__"),
}
ANYTHING = {("load", "return"): "what comes back depends on the file"}


def function_of(member):
    return inspect.unwrap(getattr(member, "fget", getattr(member, "__func__", member)))


def signatures(thing):
    """Its signature, and those of its overloads."""
    overloads = typing.get_overloads(thing) if inspect.isfunction(thing) else []
    return [inspect.signature(one) for one in (thing, *overloads)]


def members(annotation):
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def public_names():
    """What users call, and the results that those calls return, each by its name."""
    named = {name: getattr(sureset, name) for name in sureset.__all__ if name != "scores"}
    for module in (sureset.scores, sureset.plot, sureset.dask):
        prefix = module.__name__.removeprefix("sureset.")
        named |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    rarer = [(kind.__name__, kind) for kind in (CrossCalibration, JointCalibration)]
    found, waiting = {}, [*named.items(), *rarer]
    while waiting:
        name, thing = waiting.pop(0)
        if thing in found.values():
            continue
        found[name] = thing
        if inspect.isclass(thing):
            for own in sorted(METHODS):
                member = function_of(inspect.getattr_static(thing, own, None))
                if inspect.isfunction(member):
                    waiting.append((f"{name}.{own}", member))
            continue
        for signature in signatures(thing):
            kinds = filter(inspect.isclass, members(signature.return_annotation))
            waiting += [(kind.__name__, kind) for kind in kinds if issubclass(kind, Result)]
    found.pop("Result", None)
    return found, set(named)


PUBLIC, EXPORTED = public_names()
RESULTS = [
    name
    for name, thing in PUBLIC.items()
    if inspect.isclass(thing) and (issubclass(thing, Result) or thing is sureset.Rate)
]
NEVER_CALLED = {*RESULTS, "DriftError", "InputError", "SuresetWarning"}
MADE_BY_FIT = {"scores.EmbeddingDistance", "scores.KnnDistance"}
CALLS = [name for name in PUBLIC if name not in NEVER_CALLED | MADE_BY_FIT]


def entries(thing, heading):
    """The names that one section of its docstring describes."""
    text = inspect.getdoc(thing) or ""
    section = re.search(rf"^{heading}\n-+\n(.*?)(?=^\w[\w ]*\n---|\Z)", text, re.S | re.M)
    lines = re.findall(r"^(\S.*?)(?: : .*)?$", section[1] if section else "", re.M)
    return {name.strip(" *") for line in lines for name in line.split(",")}


def parameters(thing):
    # A score's `tuned_on` is set by tuning, and never by hand.
    return set(inspect.signature(thing).parameters) - {"self", "cls", "tuned_on"}


def test_results_and_their_methods_are_found():
    assert {"Evaluation", "Comparison.at", "Backtest", "RegressionCalibration.predict"} <= {*PUBLIC}


@pytest.mark.parametrize("name", PUBLIC)
def test_it_opens_with_a_summary(name):
    assert re.match(r".+[.?](\n\n|\Z)", PUBLIC[name].__doc__ or "")


@pytest.mark.parametrize("name", sorted(EXPORTED | set(RESULTS)))
def test_it_has_an_example(name):
    assert re.search(r"Examples\n *-+\n.*>>> ", PUBLIC[name].__doc__, re.S)


@pytest.mark.parametrize("name", CALLS)
def test_it_describes_just_its_parameters_and_what_it_returns(name):
    thing = PUBLIC[name]
    assert entries(thing, "Parameters") == parameters(thing)
    returned = inspect.signature(thing).return_annotation
    if inspect.isfunction(thing) and returned is not None and not name.endswith("_"):
        assert entries(thing, "Returns")


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_describes_attributes_that_it_has(name):
    kind = PUBLIC[name]
    described = entries(kind, "Attributes")
    assert described
    assert described <= {
        *dir(kind),
        *(name for base in kind.__mro__ for name in inspect.get_annotations(base)),
    }


def test_tab_completion_shows_only_what_is_documented():
    cal = sureset.calibrate([[0.9, 0.1], [0.2, 0.8]] * 60, ["no", "yes"] * 59 + ["yes", "no"])
    policy = sureset.certify(cal)
    for result in (cal, cal.predict([[0.9, 0.1]]), policy, policy.decide([[0.9, 0.1]])):
        methods = set(dir(result)) - entries(type(result), "Attributes") - {"to_dict", "to_frame"}
        assert all(entries(getattr(result, name), "Parameters") for name in methods)
        assert set(dir(result)) >= METHODS.intersection(dir(type(result)))


@pytest.mark.parametrize("name", CALLS)
def test_it_has_real_types(name):
    for signature in signatures(PUBLIC[name]):
        for own, parameter in signature.parameters.items():
            if own not in ("self", "cls"):
                assert not {typing.Any, signature.empty} & {*members(parameter.annotation)}, own
        assert signature.return_annotation is not typing.Any or (name, "return") in ANYTHING


def test_the_calls_on_the_reference_page_have_their_true_defaults():
    page = (ROOT / "docs/reference/api.md").read_text()
    calls = re.findall(r"(?:`|^)([\w.]+)\((.*?)\)(?:`|$)", page, re.S | re.M)
    checked = [(name, written) for name, written in calls if name in EXPORTED]
    assert len(checked) > 20
    for name, written in checked:
        actual = inspect.signature(PUBLIC[name]).parameters
        for own, default in re.findall(r"(\w+)=([^,]+)", written):
            assert default in ("...", repr(actual[own].default).replace("'", '"')), (name, own)


@pytest.mark.slow
def test_mypy_accepts_the_examples_in_the_readme_and_the_guide(tmp_path):
    api = pytest.importorskip("mypy.api")
    for page in (ROOT / "README.md", ROOT / "docs/guides/automate.md"):
        code = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)
        (tmp_path / f"page_{page.stem}.py").write_text("".join(code))
    options = ["--config-file=", "--ignore-missing-imports", "--allow-redefinition"]
    report, _, status = api.run([*options, "--follow-imports=silent", str(tmp_path)])
    assert status == 0, report

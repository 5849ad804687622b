"""A rule's options are one value, whichever way they come in."""

import inspect
from dataclasses import fields, replace

import numpy as np
import pytest

import sureset
from sureset import InputError
from sureset.certification.spec import RuleSpec
from sureset.cli.recipes import RuleOptions
from sureset.pipeline.recipe import Recipe
from tests.store import kinds

OPTIONS = {option.name for option in fields(RuleSpec)} - {"alpha", "strictness"}


def test_every_way_in_offers_every_option():
    estimators = sureset.ConformalClassifier(), sureset.ConformalRegressor()
    assert {option.name for option in fields(RuleOptions)} == OPTIONS
    assert set(inspect.signature(sureset.certify).parameters) >= OPTIONS
    assert {name for estimator in estimators for name in estimator.get_params()} >= OPTIONS


def test_a_recipe_gives_back_the_settings_that_it_was_made_of():
    recipe = Recipe.of(trees=7, alpha=0.2, max_error={"a": np.float32(0.5)}, per_class=True)
    assert recipe.rule == RuleSpec(max_error={"a": 0.5}, per_class=True, alpha=0.2)
    assert Recipe.of(**recipe.settings()) == recipe
    assert replace(recipe, alpha=0.3).rule.alpha == 0.3


@pytest.mark.parametrize(
    "options",
    [{"max_missed": {"a": 0.1, "b": 2}}, {"review_cost": 1}, {"review_cost": -1, "miss_cost": 1}],
)
def test_a_bad_option_is_refused_before_any_training(options):
    with pytest.raises(InputError):
        Recipe.of(**options)


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_an_earlier_file_keeps_its_options(version):
    model = sureset.load(kinds.SAVED / version / "regressor.sureset")
    assert (model.max_error, model.tolerance) == (0.4, 1.5)

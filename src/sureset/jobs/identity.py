"""What an auditor asks of a model: which one it is, and when, from what and how it was made."""

from sureset._base.display import Table, plain
from sureset.jobs.summary import Summary
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe

_PARTS = ("target", "ids", "strata", "groups", "weights")


def identity(predictor: Predictor) -> Summary:
    """The facts have every option, and the table those that differ from the defaults."""
    options, usual = _options(predictor.recipe), _options(Recipe())
    options |= {part: plain(getattr(predictor.layout, part, None)) or None for part in _PARTS}
    chosen = [f"{name}={value}" for name, value in options.items() if value != usual.get(name)]
    lines = []
    for step in predictor.history:
        origin = f", from the model {step.previous_id}" if step.previous_id else ""
        lines.append((step.step, f"{step.time}, with sureset {step.version}{origin}"))
        if step.rows:
            lines.append(("its data", f"{step.rows:,} labelled rows, digest {step.data_digest}"))
    lines = lines or [("fit", "The file does not record when, or on what data.")]
    lines.append(("options", ", ".join(chosen) or "the defaults"))
    facts = {"model_id": predictor.id, "history": predictor.history, "options": options}
    return Summary([Table("Which model this is", ("id", predictor.id), lines)], facts)


def _options(recipe: Recipe) -> dict[str, object]:
    # A score is known by its own words, and a function by its name.
    score = recipe.nonconformity
    settings = recipe.settings() | {"nonconformity": getattr(score, "__name__", str(score))}
    return dict(plain(settings))

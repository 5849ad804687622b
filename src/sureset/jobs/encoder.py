"""`encoder`, which gets a model's encoder for another machine, and what is said of encoders."""

from pathlib import Path

from sureset._base.errors import InputError, subject
from sureset.jobs.summary import Summary
from sureset.models.blend.model import encoder_of
from sureset.models.encoder import files
from sureset.models.encoder.encoder import FOLDER_VARIABLE, folder_beside
from sureset.pipeline.predictor import Predictor
from sureset.review.state import ReviewState
from sureset.store.files import read_file


def fetch_encoder(model: Path, output: Path | None) -> Summary:
    """Put a copy in `output`, or beside the model. It is downloaded if this machine has none."""
    saved = read_file(model)
    is_review = isinstance(saved, ReviewState)
    encoder = saved.encoder if is_review else encoder_of(Predictor.of(saved).models)
    if encoder is None:
        return Summary(facts={"output": None}, headline=[f"{model.name} needs no encoder."])
    try:
        encoder.folder()
    except InputError:
        files.require_extra()
        if not encoder.revision:
            raise
        files.downloaded(encoder.name, encoder.revision)
    beside = folder_beside(model)
    encoder.copy_to(folder := output or beside)
    how = f"Keep it beside {model.name}" if folder.absolute() == beside else ""
    said = (
        f"The folder {output or beside.name} now holds {encoder.short_name}. "
        f"{how or f'Name it in the variable {FOLDER_VARIABLE}'}, and the model needs no network."
    )
    return Summary(facts={"output": str(folder)}, headline=[said])


def about_encoder(predictor: Predictor) -> Summary:
    """Which encoder a model needs; that the one asked for was dropped; or that one might help."""
    recipe, encoder = predictor.recipe, encoder_of(predictor.models)
    prose = predictor.guard.schema.prose_names if predictor.guard and recipe.model else ()
    if encoder:
        named = {name: getattr(encoder, name) for name in ("name", "revision", "digest")}
        said = (
            f"The model needs the encoder {encoder.short_name}. To copy that for another machine, "
            "run: sureset encoder MODEL."
        )
        details = [f"The encoder's digest is {encoder.digest}."]
        return Summary(details, {"encoder": named}, closing=[said])
    said = "The encoder did not help on held-out rows, so the model doesn't use or need it."
    if not recipe.encoder:
        said = (
            f"{subject(prose, 'The column {} holds', 'The columns {} hold')} free text. A fit with "
            "--encoder auto downloads a pretrained reader of text, which is often more accurate."
        )
    return Summary(facts={"encoder": None}, closing=[said] if prose else [])

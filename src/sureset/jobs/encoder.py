"""`encoder`, which gets a model's encoder for another machine, and what is said of encoders."""

from pathlib import Path

from sureset._base.errors import InputError, subject
from sureset.jobs.summary import Summary
from sureset.models.blend.model import encoder_of
from sureset.models.encoder import files
from sureset.models.encoder.encoder import FOLDER_VARIABLE, folder_beside
from sureset.pipeline.predictor import Predictor
from sureset.store.files import read_file


def fetch_encoder(model: Path, output: Path | None) -> Summary:
    """Put a copy in `output`, or beside the model. It is downloaded if this machine has none."""
    encoder = encoder_of(Predictor.of(read_file(model)).models)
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
    facts, notes = {"encoder": None}, []
    if encoder:
        note = (
            f"It reads text with the encoder {encoder.short_name}, which is not in the model file. "
            "To take that to another machine too, run: sureset encoder MODEL."
        )
        named = {name: getattr(encoder, name) for name in ("name", "revision", "digest")}
        return Summary(
            [f"The encoder's digest is {encoder.digest}."], {"encoder": named}, notes=[note]
        )
    if prose and recipe.encoder:
        notes = ["The encoder did not help on held-out rows, so the model doesn't use or need it."]
    elif prose:
        notes = [
            f"{subject(prose, 'The column {} holds', 'The columns {} hold')} free text. A fit with "
            "--encoder auto downloads a pretrained reader of text, which is often more accurate."
        ]
    return Summary(facts=facts, notes=notes)

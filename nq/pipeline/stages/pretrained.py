"""The Pretrained stage: a public checkpoint that has a head already, used as it is."""

from collections.abc import Mapping

from nq.config import describe
from nq.config.parts import Phase, configurable
from nq.data.windowing.tokenizers import WordPiece
from nq.data.windowing.windowing import QuestionForm
from nq.devices.connection import Device
from nq.inference import model_folder, model_writing
from nq.inference.model_folder import WEIGHTS, ModelFolder, ModelInfo, PublicWeights
from nq.pipeline.dev import Dev
from nq.pipeline.records import made_from
from nq.pipeline.stages.base import ModelStage, RunContext, StageList
from nq.pipeline.stages.train import Train
from nq.recipes.recipe import Recipe
from nq.system import checksums, console, hub
from nq.system.stored import Stamp


@configurable
class Pretrained(ModelStage):
    """Takes a checkpoint as it is. It must have every layer of the recipe's head."""

    recipe: Recipe

    def recipes(self, run: StageList) -> list[Recipe]:
        return [self.recipe]

    def check_ready(self, context: RunContext) -> None:
        context.device.check_hardware(self.recipe.hardware)
        self.recipe.vocabulary()  # A name that cannot be downloaded fails here.
        model_folder.check_checkpoints(context.folder(self.name), self.recipe)

    def run(self, context: RunContext) -> None:
        folder = context.folder(self.name)
        stamp = Stamp(folder, "weights", made_from(self.recipe, Phase.TRAINING))
        if model_folder.is_model_folder(folder):
            if changes := stamp.changes() or self._changes(context):
                context.set_aside(self.name, "; ".join(changes))
            else:
                context.device.on_chief(stamp.confirm)
        if not model_folder.is_model_folder(folder):
            context.device.on_chief(stamp.write)  # It marks the folder as nq's.
        # Only the run's result is fitted here: a member of a cascade need not read all of dev.
        store(self, folder, context.dev if self == context.run.result else None, context.device)

    def _changes(self, context: RunContext) -> list[str]:
        stored = context.model(self.name)
        if not is_stored(self, stored):
            return ["it has other weights"]
        # Beside a model that was trained on the earlier text, it is that model's fair baseline.
        is_baseline = any(
            isinstance(stage, Train) and stage.was_begun_earlier(context)
            for stage in context.run.stages
        )
        is_earlier = stored.info.question_form == "unrecorded" and _depends_on_form(self.recipe)
        if is_earlier and not is_baseline:
            return ["it was not given questions as they are written"]
        return []

    def fingerprint(self, context: RunContext) -> str:
        return context.model(self.name).fingerprint

    def without_training(self, earlier: Mapping[str, ModelFolder]) -> ModelFolder:
        return _public_weights(self)


def store(stage: Pretrained, model_dir: str, dev: Dev | None, device: Device) -> None:
    """Makes a model folder of the checkpoint, which then needs no network."""
    from nq.inference.predictor import new_model
    from nq.modeling import weights
    from nq.pipeline.dev import refresh

    public, recipe = _public_weights(stage), stage.recipe
    if not model_folder.is_model_folder(model_dir):
        vocabulary = public.vocabulary()
        model = new_model(recipe, vocabulary.size, device)
        weights.load_pretrained(model, needs_head=True)

        def write() -> None:
            folder = ModelFolder(model_dir, public.info, recipe)
            weights.save(model, folder.file(WEIGHTS))
            model_writing.write_vocabulary(model_dir, vocabulary)
            model_writing.write_model_folder(folder, recipe)

        device.on_chief(write)
    refresh(model_dir, recipe, dev, device)
    console.say(f"The weights of {recipe.encoder.weights} are in {model_dir}")


def is_stored(stage: Pretrained, folder: ModelFolder) -> bool:
    stored, paths = folder.info.weights_fingerprint, stage.recipe.encoder.weight_files()
    form = folder.info.question_form
    if stored == _public_weights(stage, form=form).info.weights_fingerprint:
        return True
    sampled = checksums.sampled_fingerprint(paths)  # as nq 0.1.0 knew large weights in a folder
    return stored == _public_weights(stage, sampled, form).info.weights_fingerprint


def _public_weights(
    stage: Pretrained, revision: str | None = None, form: QuestionForm = "written"
) -> PublicWeights:
    recipe = stage.recipe
    origin = {recipe.encoder.weights: revision or hub.revision_of(*recipe.encoder.weight_files())}
    layers = describe.fingerprinted_bindings(recipe, only=("encoder", "partner", "head"))
    text = [form] if form != "unrecorded" and _depends_on_form(recipe) else []
    fingerprint = describe.fingerprint(origin, layers, recipe.added_tokens, *text)
    info = ModelInfo(weights_fingerprint=fingerprint, pretrained=origin, question_form=form)
    return PublicWeights(stage.name, info, recipe)


def _depends_on_form(recipe: Recipe) -> bool:
    """Uncased WordPiece gives a question the same pieces, whatever its capitals and spaces."""
    return recipe.encoder.tokenizer != WordPiece()

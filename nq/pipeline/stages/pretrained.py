"""The Pretrained stage: a public checkpoint that has a head already, used as it is."""

from collections.abc import Mapping

from nq import migrate
from nq.config import describe
from nq.config.parts import Phase, configurable
from nq.data.windowing.tokenizers import WordPiece
from nq.data.windowing.windowing import QuestionForm
from nq.devices.connection import Device
from nq.inference import model_folder, model_writing
from nq.inference.model_folder import WEIGHTS, ModelFolder, ModelInfo, PublicWeights
from nq.pipeline.dev import refit
from nq.pipeline.records import made_from
from nq.pipeline.stages.base import ModelStage, RunContext, StageList
from nq.pipeline.stages.train import Train
from nq.pipeline.training_job import earlier_release
from nq.pipeline.work import Work
from nq.recipes.recipe import Recipe
from nq.system import console, hub
from nq.system.stored import Stamp

# With these, scores in int8 are within 0.01 of those in float32: see docs/results.md.
_CHECKED_IN_INT8 = (
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad",
    "deepset/tinyroberta-squad2",
)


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
            context.set_aside(self.name, self._stored_weights(context, stamp).changes())
        if model_folder.is_model_folder(folder):
            context.device.on_chief(stamp.confirm)
        else:
            context.device.on_chief(stamp.write)  # It marks the folder as nq's.
            self._store(folder, context.device)
        # Only the run's result is fitted here: a member of a cascade need not read all of dev.
        dev = context.dev if self == context.run.result else None
        refit(folder, self.recipe, dev, context.device)
        console.say(f"The weights of {self.recipe.encoder.weights} are in {folder}")

    def fingerprint(self, context: RunContext) -> str:
        return context.model(self.name).fingerprint

    def without_training(self, earlier: Mapping[str, ModelFolder]) -> ModelFolder:
        return self._public_weights()

    def _store(self, model_dir: str, device: Device) -> None:
        """Makes a model folder of the checkpoint, which then needs no network."""
        from nq.inference.predictor import new_model
        from nq.modeling import weights

        public = self._public_weights()
        vocabulary = public.vocabulary()
        model = new_model(self.recipe, vocabulary.size, device)
        weights.load_pretrained(model, needs_head=True)

        def write() -> None:
            folder = ModelFolder(model_dir, public.info, self.recipe)
            weights.save(model, folder.file(WEIGHTS))
            model_writing.write_vocabulary(model_dir, vocabulary)
            model_writing.write_model_folder(folder, self.recipe)

        device.on_chief(write)

    def _stored_weights(self, context: RunContext, stamp: Stamp) -> Work:
        info = context.model(self.name).info

        def fingerprint(revision: str) -> str:
            return self._public_weights(revision, info.question_form).info.weights_fingerprint

        paths = self.recipe.encoder.weight_files()
        revision = migrate.revision(paths, lambda old: fingerprint(old) == info.weights_fingerprint)
        stored, wanted = (
            {"its weights": info.weights_fingerprint},
            {"its weights": fingerprint(revision)},
        )
        # Beside a model that was trained on an earlier form of the text, it is the fair baseline.
        is_baseline = any(
            isinstance(stage, Train) and earlier_release(context.folder(stage.name), stage.recipe)
            for stage in context.run.stages
        )
        if _depends_on_form(self.recipe) and not is_baseline:
            stored["its questions"], wanted["its questions"] = info.question_form, "written"
        return Work(stamp, wanted, lambda: stored)

    def _public_weights(
        self, revision: str | None = None, form: QuestionForm = "written"
    ) -> PublicWeights:
        recipe = self.recipe
        revision = revision or hub.revision_of(*recipe.encoder.weight_files())
        origin = {recipe.encoder.weights: revision}
        layers = describe.fingerprinted_bindings(
            recipe, only=("encoder", "partner", "ranker", "head")
        )
        text = [form] if form != "unrecorded" and _depends_on_form(recipe) else []
        fingerprint = describe.fingerprint(origin, layers, recipe.added_tokens, *text)
        info = ModelInfo(
            weights_fingerprint=fingerprint,
            pretrained=origin,
            question_form=form,
            is_checked_in_int8=_is_checked_in_int8(recipe),
        )
        return PublicWeights(self.name, info, recipe)


def _is_checked_in_int8(recipe: Recipe) -> bool:
    encoder, *others = recipe.checkpoints
    is_changed = others or encoder.revision or encoder.first_layers
    return encoder.weights in _CHECKED_IN_INT8 and not (is_changed or hub.is_local(encoder.weights))


def _depends_on_form(recipe: Recipe) -> bool:
    """Uncased WordPiece gives a question the same pieces, whatever its capitals and spaces."""
    return recipe.encoder.tokenizer != WordPiece()

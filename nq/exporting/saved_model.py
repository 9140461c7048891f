"""A model folder as one TensorFlow graph, from a question and a page's words to the answer."""

from collections.abc import Callable

import tensorflow as tf

from nq.answers.window_scores import IMPOSSIBLE
from nq.data.windowing.tokenizers import Vocabulary, WordPiece
from nq.data.windowing.windowing import QuestionForm
from nq.data.words import TAG
from nq.exporting import graph_answer, graph_evidence, twins
from nq.exporting.graph_pieces import GraphPage, GraphTokenizer, find_candidates, without_mark
from nq.exporting.graph_windows import Windows
from nq.inference.model_folder import WEIGHTS, ModelFolder
from nq.modeling import weights
from nq.modeling.heads.logits import Logits
from nq.modeling.model import QAModel
from nq.recipes.recipe import Recipe
from nq.system.errors import NqError, located

FORMAT_VERSION = 1
_SHORTEST_ROW = 64  # room for any head's best starts
_OUTSIDE = "a candidate is empty, or lies outside the words"
_NO_CANDIDATE = "the words have tags but no candidate; put each passage between <P> and </P>"


def export_saved_model(folder: ModelFolder, local_dir: str) -> None:
    recipe, vocabulary = folder.recipe, folder.vocabulary()
    with located(folder.path):
        if type(vocabulary.tokenizer) is not WordPiece:
            raise NqError(
                f"a SavedModel needs WordPiece, not {type(vocabulary.tokenizer).__name__};"
                " try --format=safetensors"
            )
        twins.check_served(recipe)
    folder.check_files()
    # It may be served on any machine, so it is float32 whatever this one has.
    model = QAModel(
        recipe.encoder, recipe.head, vocabulary.size, recipe.partner, ranker=recipe.ranker
    )
    weights.load(model, folder.file(WEIGHTS))
    module = tf.Module()
    module.weights = list(model.variables)
    module.format_version = tf.Variable(FORMAT_VERSION, trainable=False)
    with located(folder.path):
        signatures = _signatures(recipe, vocabulary, model, folder.info.question_form)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, local_dir, signatures, options)


def _signatures(
    recipe: Recipe, vocabulary: Vocabulary, model: QAModel, form: QuestionForm
) -> dict[str, Callable]:
    tokenizer = GraphTokenizer(recipe, vocabulary, form)
    specs = [tf.TensorSpec([], tf.string), tf.TensorSpec([None], tf.string)]

    @tf.function(input_signature=[*specs, tf.TensorSpec([None, 2], tf.int32)], autograph=False)
    def with_candidates(
        question: tf.Tensor, words: tf.Tensor, candidates: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        starts, ends = candidates[:, 0], candidates[:, 1]
        is_inside = (starts >= 0) & (starts < ends) & (ends <= tf.size(words))
        page = GraphPage(_checked(words, tf.reduce_all(is_inside), _OUTSIDE), starts, ends)
        prefix = tokenizer.prefix(question, page)
        windows = Windows(recipe, vocabulary, page, tokenizer.pieces(page), *prefix, question)
        listed = graph_evidence.decode(recipe.decoder, recipe.head, windows, _run(model, windows))
        is_cut = tf.size(tokenizer.question_ids(question)) > recipe.question_length
        answer = graph_answer.decide(recipe.decider, page, *listed, question)
        return answer | {"is_question_cut": is_cut}

    @tf.function(input_signature=specs, autograph=False)
    def from_words(question: tf.Tensor, words: tf.Tensor) -> dict[str, tf.Tensor]:
        # As Document.example writes an own question
        if form == "unrecorded":
            question = tf.strings.lower(question, "utf-8")
        if form == "unrecorded" or recipe.markup.keeps_question_mark:
            question = without_mark(question)
        # Plain text is read as one paragraph, and its spans are counted without the added tags.
        has_tags = tf.reduce_any(tf.strings.regex_full_match(words, TAG.pattern))
        added = tf.cast(~has_tags & (tf.size(words) > 0), tf.int32)
        page = tf.concat([tf.fill([added], "<P>"), words, tf.fill([added], "</P>")], 0)
        candidates = find_candidates(page)
        page = _checked(page, ~has_tags | (tf.size(candidates) > 0), _NO_CANDIDATE)
        outputs = dict(with_candidates(question, page, candidates))
        for kind in ("long", "short"):
            span, text = outputs[f"{kind}_span"], outputs[f"{kind}_answer"]
            moved = tf.clip_by_value(span - added, 0, tf.size(words))
            outputs[f"{kind}_span"] = tf.where(span < 0, span, moved)
            untagged = tf.strings.regex_replace(text, "^<P> ?| ?</P>$", "")
            outputs[f"{kind}_answer"] = tf.where(added > 0, untagged, text)
        outputs["short_spans"] -= added
        return outputs

    return {
        "with_candidates": with_candidates.get_concrete_function(),
        "serving_default": from_words.get_concrete_function(),
    }


def _checked(words: tf.Tensor, condition: tf.Tensor, problem: str) -> tf.Tensor:
    with tf.control_dependencies([tf.debugging.Assert(condition, [problem])]):
        return tf.identity(words)


def _run(model: QAModel, windows: Windows) -> Logits:
    """One window at a time, each without its padding."""
    whole = tf.ones([1, windows.length], tf.int32)
    traced = tf.function(model, autograph=False).get_concrete_function(
        {"input_ids": whole, "roles": whole}
    )
    specs = {
        name: tf.TensorSpec(output.shape[1:], output.dtype)
        for name, output in traced.structured_outputs.items()
    }

    def run_window(window: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> Logits:
        ids, roles, length = window
        length = tf.maximum(length, windows.length if model.head.scores_padding else _SHORTEST_ROW)
        outputs = model({"input_ids": ids[None, :length], "roles": roles[None, :length]})
        return {name: _padded(outputs[name][0], spec) for name, spec in specs.items()}

    inputs = (windows.input_ids(), windows.roles(), windows.lengths)
    return tf.map_fn(run_window, inputs, fn_output_signature=specs, parallel_iterations=1)


def _padded(output: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    missing = spec.shape.as_list() - tf.shape(output)
    padding = tf.stack([0 * missing, missing], axis=1)
    padded = tf.pad(output, padding, constant_values=tf.cast(IMPOSSIBLE, spec.dtype))
    return tf.ensure_shape(padded, spec.shape)

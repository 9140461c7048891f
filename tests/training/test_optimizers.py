"""Each optimizer and schedule against its formula, and with all that a training does."""

import dataclasses
import math
import re

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from nq.config.parts import configurable
from nq.devices.hardware import Hardware
from nq.devices.tpu_compiler import TpuType
from nq.modeling.model import QAModel
from nq.pipeline.estimates import disk_needs
from nq.pipeline.estimates.preflight import Preflight
from nq.pipeline.run import load_run
from nq.system.errors import NqError
from nq.training.batch_plan import plan_batches
from nq.training.loop import Trainer
from nq.training.optimizer import LearningRate, make_optimizer, rate_factors
from nq.training.settings import (
    LAMB,
    Adafactor,
    AdamW,
    ConstantRate,
    CosineDecay,
    LinearDecay,
    Optimizer,
    Schedule,
    Training,
)
from tests.builders import (
    ONE_PROCESS,
    command,
    documented,
    finish,
    interrupted_at,
    recipe_of,
    start,
    weights_of,
)

SHIPPED = ("AdamW", "LAMB", "Adafactor")
STEPS = 6


def rates(**settings):
    rate = LearningRate(Training(learning_rate=1, **settings), STEPS)
    return [float(rate(step)) for step in range(STEPS)]


def optimizer_of(training, variables, factors=None, precision="float32", steps=1):
    rate = LearningRate(training, steps)
    return make_optimizer(training, rate, variables, factors or {}, precision)


def test_each_schedule_warms_up_and_decays():
    assert rates(warmup=1 / 3) == pytest.approx([0.5, 1, 1, 0.75, 0.5, 0.25])
    assert rates(warmup_steps=2, decay=LinearDecay()) == rates(warmup=1 / 3)
    assert rates(warmup_steps=0, decay="none") == [1] * 6
    assert rates(warmup_steps=4, decay=ConstantRate()) == [0.25, 0.5, 0.75, 1, 1, 1]
    assert rates(warmup=1 / 3, decay="from_start") == pytest.approx(
        np.array([3, 5, 4, 3, 2, 1]) / 6
    )
    cosine = np.array([(1 + math.cos(math.pi * step / 4)) / 2 for step in range(4)])
    assert rates(warmup_steps=2, decay=CosineDecay()) == pytest.approx([0.5, 1, *cosine])
    assert rates(warmup_steps=2, decay=CosineDecay(floor=0.2))[2:] == pytest.approx(
        0.2 + 0.8 * cosine
    )
    for decay in (LinearDecay(), CosineDecay()):
        assert rates(warmup_steps=8, decay=decay) == [step / 8 for step in range(1, 7)]


def test_a_schedule_is_the_same_setting_by_its_name_or_as_a_part():
    assert Training(decay=LinearDecay()) == Training()
    assert Training(decay=ConstantRate()) == Training(decay="none") != Training()


def test_an_own_schedule_cannot_make_the_rate_negative():
    @configurable
    class Steep(Schedule):
        def share(self, step, warmup_steps, total_steps):
            return 1 - step / 2

    assert rates(warmup=0, decay=Steep()) == [1, 0.5, 0, 0, 0, 0]


def root_mean_square(values):
    return np.sqrt(np.mean(values**2))


def adam_moments(part, gradient, state):
    state["m"] = part.beta_1 * state.get("m", 0) + (1 - part.beta_1) * gradient
    state["v"] = part.beta_2 * state.get("v", 0) + (1 - part.beta_2) * gradient**2
    return state["m"], state["v"]


def adamw(part, weight, gradient, state, t, rate, decay):
    """Loshchilov and Hutter's, with epsilon outside the correction, as in Adam's section 2."""
    m, v = adam_moments(part, gradient, state)
    correction = np.sqrt(1 - part.beta_2**t) / (1 - part.beta_1**t)
    return weight * (1 - rate * decay) - rate * correction * m / (np.sqrt(v) + 1e-3)


def lamb(part, weight, gradient, state, t, rate, decay):
    """You and others' algorithm 2. As in their code, a bias takes the plain update."""
    m, v = adam_moments(part, gradient, state)
    update = m / (1 - part.beta_1**t) / (np.sqrt(v / (1 - part.beta_2**t)) + 1e-3) + decay * weight
    trust = np.linalg.norm(weight) / np.linalg.norm(update) if weight.ndim > 1 else 1
    return weight - rate * trust * update


def adafactor(part, weight, gradient, state, t, rate, decay):
    """Shazeer and Stern's algorithms 4 and 5, after the weights' decay."""
    kept, squares, weight = 1 - t**-part.decay_power, gradient**2, weight * (1 - rate * decay)
    means = [squares.sum(axis=1), squares.sum(axis=0)] if weight.ndim > 1 else [squares]
    for key, mean in enumerate(means):
        state[key] = kept * state.get(key, 0) + (1 - kept) * mean
    v = np.outer(state[0], state[1]) / state[0].sum() if weight.ndim > 1 else state[0]
    update = gradient / np.sqrt(v)
    update /= max(1, root_mean_square(update) / part.clip_update)
    return weight - rate * max(part.least_scale, root_mean_square(weight)) * update


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize(
    ("part", "formula"),
    [
        (AdamW(beta_1=0.8, beta_2=0.9), adamw),
        (LAMB(beta_1=0.8, beta_2=0.9), lamb),
        (Adafactor(decay_power=0.7, least_scale=0.05, clip_update=0.9), adafactor),
    ],
    ids=SHIPPED,
)
def test_each_update_is_its_formula_at_each_weights_own_rate(part, formula, precision):
    training = Training(
        optimizer=part, learning_rate=0.1, warmup_steps=2, weight_decay=0.3, adam_epsilon=1e-3
    )
    rng = np.random.default_rng(0)
    expected = {"a/kernel": rng.normal(size=(3, 4)), "a/bias": np.zeros(4)}
    expected |= {"b/kernel": rng.normal(size=(4, 2)), "b/bias": rng.normal(size=2)}
    variables = {name: tf.Variable(expected[name], dtype="float32", name=name) for name in expected}
    factors = dict(zip(variables, (0.5, 1, 3, 0.5), strict=True))
    by_id = {id(variables[name]): factor for name, factor in factors.items()}
    optimizer = optimizer_of(training, list(variables.values()), by_id, precision, STEPS)

    @tf.function
    def update(gradients):
        optimizer.apply_gradients([(gradients[name], variables[name]) for name in variables])

    states = {name: {} for name in variables}
    for t, share in enumerate(rates(warmup_steps=2), 1):
        gradients = {name: rng.normal(size=value.shape) / t for name, value in expected.items()}
        update({name: tf.constant(value, tf.float32) for name, value in gradients.items()})
        for name, weight in expected.items():
            rate, decay = 0.1 * share * factors[name], 0.3 if "kernel" in name else 0
            expected[name] = formula(part, weight, gradients[name], states[name], t, rate, decay)
            np.testing.assert_allclose(variables[name], expected[name], atol=2e-6, err_msg=name)
    assert int(optimizer.iterations) == STEPS
    if precision == "float16":  # An overflow in one weight's gradient skips the step for all.
        scale = float(optimizer.loss_scale)
        gradients["a/bias"][0] = np.inf
        update({name: tf.constant(value, tf.float32) for name, value in gradients.items()})
        assert (int(optimizer.iterations), float(optimizer.loss_scale)) == (STEPS + 1, scale / 2)
        np.testing.assert_allclose(variables["b/kernel"], expected["b/kernel"], atol=2e-6)


def model_of_ones(recipe, precision="float32"):
    model = QAModel(
        recipe.encoder, recipe.head, 10, recipe.partner, precision, ranker=recipe.ranker
    )
    for variable in model.trainable_variables:
        variable.assign(tf.ones(variable.shape))
    return model


def decayed(training, model, precision="float32"):
    """Each weight after one step with no gradient, by its name."""
    variables = model.trainable_variables
    optimizer = optimizer_of(training, variables, rate_factors(training, model), precision)
    optimizer.apply_gradients((tf.zeros(variable.shape), variable) for variable in variables)
    named = [*model.encoder_weights(), *model.head_weights()]
    assert len(named) == len(variables)
    return {weight.name: weight.variable.numpy() for weight in named}


@pytest.mark.parametrize("optimizer", [AdamW(), LAMB(), Adafactor()], ids=SHIPPED)
@pytest.mark.parametrize(
    ("recipe_name", "family", "precision", "pattern"),
    [
        ("sixth_place", "albert", "float32", "bias|LayerNorm"),
        ("fourth_place", "bert", "bfloat16", "bias|LayerNorm"),
        ("second_place_published", "bert", "float32", "(?<!LayerNorm).bias"),
    ],
)
def test_weight_decay_spares_a_real_models_biases_and_layer_norms(
    optimizer, recipe_name, family, precision, pattern, checkpoints
):
    recipe = recipe_of(f"recipes/{recipe_name}.gin", str(checkpoints[family] / "tiny.gin"))
    settings = {"learning_rate": 0.5, "weight_decay": 0.2, "optimizer": optimizer}
    training = dataclasses.replace(recipe.training, **settings)
    weights = decayed(training, model_of_ones(recipe, precision), precision)
    spared = {name for name in weights if re.search(pattern, name)}
    assert 0 < len(spared) < len(weights)
    for name, weight in weights.items():
        is_scaled = isinstance(optimizer, LAMB) and "LayerNorm" not in name
        expected = 1 if name in spared else 0.5 if is_scaled else 0.9
        np.testing.assert_allclose(weight, expected, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize(("family", "layers"), [("bert", 1), ("albert", 1), ("modernbert", 2)])
def test_the_rate_falls_by_layer_from_the_head_down(family, layers, checkpoints):
    params = ["Training.layer_decay=0.5", "Training.head_rate=3.0", "Training.weight_decay=1.0"]
    params += ["LEARNING_RATE=0.1"]
    recipe = recipe_of(str(checkpoints[family] / "tiny.gin"), params=params)
    weights = decayed(recipe.training, model_of_ones(recipe))
    expected = {"qa_outputs.weight": 3, "embeddings.word_embeddings.weight": 0.5 ** (layers + 1)}
    for layer in range(layers):
        expected[f"encoder.layer.{layer}.output.dense.weight"] = 0.5 ** (layers - layer)
    for name, factor in expected.items():
        np.testing.assert_allclose(weights[name], 1 - 0.1 * factor, rtol=1e-6, err_msg=name)


def test_a_partners_layers_count_from_its_own_top(tiny):
    params = ["Training.layer_decay=0.5", "Recipe.partner=@Partner()"]
    recipe = recipe_of(tiny, params=params)
    model = model_of_ones(recipe)
    factors = rate_factors(recipe.training, model)
    by_name = {weight.name: factors[id(weight.variable)] for weight in model.encoder_weights()}
    own = {name: factor for name, factor in by_name.items() if not name.startswith("partner.")}
    assert max(own.values()) == 0.5 and own == {name: by_name[f"partner.{name}"] for name in own}


@pytest.mark.parametrize("part", [AdamW(), Adafactor()], ids=["legacy", "new"])
def test_no_decay_is_computed_before_the_gradient(part):
    """It would be held through the passes, and is as large as the weights."""
    kernel = tf.Variable(tf.ones([2]), name="kernel")
    optimizer = optimizer_of(Training(optimizer=part), [kernel])

    @tf.function
    def update(gradient):
        optimizer.apply_gradients([(gradient, kernel)])

    graph = update.get_concrete_function(tf.TensorSpec([2])).graph
    (decay,) = (op.inputs[1].op for op in graph.get_operations() if "AssignSub" in op.type)

    def waits(op):
        before = [*op.control_inputs, *(tensor.op for tensor in op.inputs)]
        return op.name == "gradient" or any(map(waits, before))

    assert waits(decay)


@pytest.mark.parametrize("part", [AdamW(), LAMB(), Adafactor()], ids=SHIPPED)
def test_the_state_is_as_large_as_the_part_says(part):
    kernel = tf.Variable(tf.ones([300, 300]))
    optimizer = optimizer_of(Training(optimizer=part), [kernel])
    state = sum(int(tf.size(variable)) for variable in optimizer.variables())
    assert state / 300**2 == pytest.approx(part.STATE_PER_WEIGHT, abs=0.01)


@pytest.mark.parametrize("part", [AdamW(), LAMB(), Adafactor()], ids=SHIPPED)
def test_the_state_of_a_float16_training_goes_on_in_float32(part, tmp_path):
    def begun(precision):
        kernel = tf.Variable(tf.ones([2, 2]))
        optimizer = optimizer_of(
            Training(optimizer=part, learning_rate=0.1), [kernel], {}, precision, 9
        )
        return kernel, optimizer, tf.train.Checkpoint(kernel=kernel, optimizer=optimizer)

    half, single = begun("float16"), begun("float32")
    half[1].apply_gradients([(tf.constant([[1.0, 2], [3, -9]]), half[0])])
    single[2].read(half[2].write(str(tmp_path / "saved"))).expect_partial()
    for kernel, optimizer, _ in (half, single):
        optimizer.apply_gradients([(tf.ones([2, 2]), kernel)])
    np.testing.assert_equal(single[0].numpy(), half[0].numpy())


def test_preflight_the_batches_and_the_disk_count_the_state(capsys):
    memory, windows, disk = {}, {}, {}
    for name in SHIPPED:
        params = [f"Training.optimizer=@{name}()", "BATCH_SIZE=13"]
        recipe = recipe_of(params=params)
        sizes = (recipe.training, recipe.encoders, 512, 1, 16 << 30, ())
        windows[name] = plan_batches(*sizes, Hardware(precision="bfloat16")).micro_batch
        disk[name] = disk_needs.for_training(recipe, "", False).working
        load_run((), params[:1]).estimate(Preflight(TpuType.parse("v5e-8"), by_arithmetic=True))
        found = re.search(rf"memory (\S+) of.*\n +{name}'s state is (\S+)", capsys.readouterr().out)
        memory[name] = np.array(found.groups(), float)
    assert memory["AdamW"][1] == 2.5 and (memory["LAMB"] == memory["AdamW"]).all()
    np.testing.assert_allclose(memory["AdamW"] - memory["Adafactor"], 1.25, atol=0.1)
    assert windows["Adafactor"] > windows["AdamW"] == windows["LAMB"]
    assert disk["AdamW"] - disk["Adafactor"] == 2 * disk_needs.weights_bytes(recipe)


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (lambda rate: tf_keras.optimizers.SGD, "must return an optimizer of tf_keras"),
        (lambda rate: tf_keras.optimizers.SGD(), "must give `rate` to its optimizer"),
        (lambda rate: tf_keras.optimizers.legacy.SGD(), "must give `rate` to its optimizer"),
    ],
)
def test_mistakes_in_an_own_optimizer_are_named(made, message):
    @configurable
    class Mistaken(Optimizer):
        def make(self, rate, training):
            return made(rate)

    kernel = tf.Variable([1.0])
    with pytest.raises(NqError, match=f"Mistaken.make {message}"):
        optimizer_of(Training(optimizer=Mistaken()), [kernel])


@pytest.mark.parametrize(
    ("params", "notice"),
    [
        (["Training.warmup=0.2", "Training.warmup_steps=5"], "Training.warmup has no effect"),
        (["Training.adam_epsilon=1e-8", "Training.optimizer=@Adafactor()"], "epsilon has no eff"),
        (["Training.layer_decay=0.9", "Training.trainable='heads'"], "layer_decay has no effect"),
        (["LAMB.beta_1=0.8"], "no LAMB is in use"),
        (["AdamW.beta_2=0.98", "Training.warmup_steps=5"], ""),
    ],
)
def test_a_setting_that_another_overrules_gets_a_notice(params, notice, tiny, capsys):
    recipe_of(tiny, params=params)
    assert notice in (said := capsys.readouterr().err) and said.count("\n") == bool(notice)


@pytest.mark.eager
def test_a_warm_up_or_a_patience_that_cannot_act_gets_a_notice(tiny, records, tmp_path, capsys):
    params = ["MAX_STEPS=1", "Training.warmup_steps=5", "Training.patience=1"]
    command("train", records_dir=records, model_dir=tmp_path, gin_file=tiny, gin_param=params)
    said = capsys.readouterr().err
    assert "never reaches LEARNING_RATE" in said and "scores dev 0 time(s); give --dev" in said


def controls(name):
    params = [f"Training.optimizer=@{name}()", "Training.decay=@CosineDecay()", "MAX_STEPS=6"]
    return [*params, "Training.warmup_steps=2", "Training.layer_decay=0.8", "CHECKPOINT_EVERY=3"]


@pytest.mark.long
@pytest.mark.parametrize("name", [*SHIPPED, "Lion"])
def test_it_resumes_exactly_in_float16_with_accumulation(
    name, tiny, records, tmp_path, monkeypatch, capsys
):
    params = [*controls(name), "ACCUMULATION_STEPS=2", "Hardware.precision='float16'"]
    if name == "Lion":  # the manual's own parts
        monkeypatch.syspath_prepend(documented("my_training.py", tmp_path).parent)
        params = ["import my_training", *params, "Training.decay=@InverseRoot()"]
    flags = {"records_dir": records, "gin_file": tiny, "gin_param": params}
    command("train", model_dir=tmp_path / "whole", **flags)
    with interrupted_at(Trainer, "train", 5):
        command("train", model_dir=tmp_path / "broken", **flags)
    (prefix,) = tmp_path.glob("broken/training/checkpoints/step-3/*.index")
    key = "weights/qa_outputs..weight/.ATTRIBUTES/VARIABLE_VALUE"
    halfway = tf.train.load_variable(str(prefix.with_suffix("")), key)
    command("train", model_dir=tmp_path / "broken", **flags)
    assert "Resuming from step 3\n" in capsys.readouterr().out
    whole = weights_of(tmp_path / "whole")
    np.testing.assert_equal(weights_of(tmp_path / "broken"), whole)
    assert (halfway != whole["qa_outputs.weight"].T).any()  # Not every step overflowed.


@pytest.mark.long
@pytest.mark.parametrize("name", SHIPPED)
def test_two_devices_with_accumulation_train_as_one_does(name, tiny, records, tmp_path):
    params = [*controls(name), "Encoder.dropout=0.0", "Encoder.attention_dropout=0.0"]
    flags = {"records_dir": records, "gin_file": tiny}
    command("train", model_dir=tmp_path / "alone", gin_param=params, **flags)
    flags |= {"gin_param": [*params, "ACCUMULATION_STEPS=2"], "cpu_devices": 2}
    finish(start("train", ONE_PROCESS, model_dir=tmp_path / "shared", **flags))
    alone, shared = (weights_of(tmp_path / folder) for folder in ("alone", "shared"))
    for weight in ("encoder.layer.0.output.dense.weight", "embeddings.word_embeddings.weight"):
        np.testing.assert_allclose(shared[weight], alone[weight], atol=2e-5, err_msg=weight)


@pytest.mark.parametrize("part", [AdamW(), LAMB(), Adafactor()], ids=SHIPPED)
def test_the_update_compiles_as_one_program_and_gives_the_same_weights(part):
    """A TPU compiles it with the rest of the step, where other devices do not."""
    training, results = Training(optimizer=part, learning_rate=0.1), []
    for jit_compile in (False, True):
        kernels = [tf.Variable(tf.ones([2, 2]), name="kernel") for _ in range(2)]
        optimizer = optimizer_of(training, kernels, {id(kernels[0]): 0.5}, steps=STEPS)

        @tf.function(jit_compile=jit_compile)
        def update(gradient, optimizer=optimizer, kernels=tuple(kernels)):
            optimizer.apply_gradients([(gradient, kernel) for kernel in kernels])

        for step in range(3):
            update(tf.constant([[1.0, step], [3, -9]]))
        results.append(tf.stack(kernels).numpy())
    np.testing.assert_allclose(*results, rtol=1e-5)
    assert (results[1][0] != results[1][1]).all() and int(optimizer.iterations) == 3

"""Every recipe's steps, traced under a real TPUStrategy. Two CPU devices stand in for chips.

Nothing is compiled or run. The devices must be split before TensorFlow starts, so the tracing is
done in a process of its own.
"""

import collections
import gc
import json
import subprocess
import sys
import types

import pytest

from tests.builders import ENSEMBLES, RECIPES, ROOT, live_variables
from tests.tiny_checkpoints import NEWER_FAMILIES

REPLICAS = 2
CASES = {name: (name, "bert", []) for name in RECIPES + ENSEMBLES}
CASES |= {
    f"{family}, packed": ("recipes/best_v2.gin", family, ["Hardware.gradient_checkpointing=True"])
    for family in NEWER_FAMILIES
}
CASES |= {
    f"{family}, in buckets": ("recipes/whole_page.gin", family, ["Hardware.length_buckets=2"])
    for family in ("deberta-v2", "modernbert")
}
CASES |= {
    optimizer: (
        "recipes/best_v2.gin",
        "bert",
        [f"Training.optimizer=@{optimizer}()", f"Training.decay=@{decay}()", *more],
    )
    for optimizer, decay, more in (
        ("AdamW", "CosineDecay", ["Training.layer_decay=0.8", "Training.warmup_steps=2"]),
        ("LAMB", "ConstantRate", ["Training.layer_decay=0.8"]),
        ("Adafactor", "LinearDecay", ["Training.layer_decay=0.8", "ACCUMULATION_STEPS=2"]),
    )
}


def stand_in_tpu():
    import tensorflow as tf

    from nq.devices.connection import TPU_DEFAULTS, Device

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)

    class Name(str):
        def __contains__(self, part):  # TPUStrategy picks its devices by this part of the name.
            return part == "device:TPU:" or super().__contains__(part)

    class Resolver(tf.distribute.cluster_resolver.TPUClusterResolver):
        def get_tpu_system_metadata(self):
            chips = tf.config.list_logical_devices("CPU")[1:]
            names = [Name(f"/job:localhost/replica:0/task:0{chip.name}") for chip in chips]
            devices = [types.SimpleNamespace(name=name) for name in names]
            return tf.tpu.experimental.TPUSystemMetadata(REPLICAS, 1, REPLICAS, None, devices)

    return Device(tf.distribute.TPUStrategy(Resolver("local")), "TPU", 16 << 30, TPU_DEFAULTS)


def replicated_part(function):
    """What a TPU would have to compile of a traced function."""
    definition = function.graph.as_graph_def(add_shapes=True)
    library = {one.signature.name: one.node_def for one in definition.library.function}
    everything = [*definition.node, *(node for nodes in library.values() for node in nodes)]
    nodes = [node for node in everything if "_tpu_replicate" in node.attr]
    for node in nodes:  # It grows, with the bodies of loops and calls.
        called = (one for value in node.attr.values() for one in (value.func, *value.list.func))
        nodes += [inner for one in called for inner in library.pop(one.name, ())]
    shapes = [(node, shape) for node in nodes for shape in node.attr["_output_shapes"].list.shape]
    return {
        "replicas": [n.attr["num_replicas"].i for n in nodes if n.op == "TPUReplicateMetadata"],
        "operations": collections.Counter(node.op for node in nodes),
        "shapes": len(shapes),
        "dynamic": [n.name for n, shape in shapes if any(one.size < 0 for one in shape.dim)],
        "bfloat16": any(node.op == "Einsum" and node.attr["T"].type == 14 for node in nodes),
    }


def trace(recipe, teacher, is_trained, device):
    import tensorflow as tf

    from nq.inference.forward import Forward
    from nq.inference.predictor import new_model
    from nq.training.batch_plan import plan_batches
    from nq.training.inputs import training_batches
    from nq.training.loop import Trainer
    from nq.training.step import TrainStep

    hardware, size = recipe.hardware.over(device.defaults), recipe.vocabulary().size
    model = new_model(recipe, size, device, frozen=not is_trained)
    forward = Forward(model, device, hardware, recipe.max_length)
    traced = {
        f"prediction at {length}": replicated_part(step.get_concrete_function())
        for length, step in forward._steps.items()
    }
    if is_trained:
        shape = (recipe.max_length, device.replicas, device.memory)
        plan = plan_batches(recipe.training, recipe.encoders, *shape, (), hardware)
        teacher = teacher and new_model(teacher, size, device, frozen=True)
        with device.strategy.scope():
            step = TrainStep(model, recipe.training, hardware, plan, 10, 0, teacher)
        batches = device.strategy.distribute_datasets_from_function(
            lambda context: training_batches(["unread"], recipe.feature_sizes, plan, 0, context)
        )
        trainer = Trainer(step, device.strategy, batches)
        loop = trainer.create_train_loop_fn()
        traced["training"] = replicated_part(
            loop.get_concrete_function(iter(batches), tf.constant(hardware.steps_per_call))
        )
    return traced


def trace_all(checkpoints):
    device = stand_in_tpu()

    from nq.devices import connection
    from nq.pipeline.run import load_run
    from nq.pipeline.stages.pretrained import Pretrained
    from nq.pipeline.stages.train import Train

    gc.freeze()  # Each new model collects garbage, and need not search TensorFlow's objects.
    results, seen = {}, {}
    for name, (file, family, params) in CASES.items():
        run = load_run(
            [file, f"{checkpoints}/{family}/tiny.gin"], ["Hardware.precision=None", *params]
        )
        recipes = {
            one.name: one.recipe for one in run.stages if isinstance(one, Train | Pretrained)
        }
        for stage in (one for one in run.stages if one.name in recipes):
            recipe, teacher = stage.recipe, recipes.get(getattr(stage, "teacher", None))
            how = (
                recipe.training.objective,
                recipe.training.trainable,
                recipe.training.weight_decay,
                recipe.training.optimizer,
                recipe.training.layer_decay,
            )
            key = (type(stage), recipe.head, recipe.partner, recipe.hardware, how, family)
            if key not in seen:  # Many stages differ only in their data.
                seen[key] = trace(recipe, teacher, isinstance(stage, Train), device)
            results.setdefault(name, []).append(seen[key])
    connection.release_memory(device)
    results["variables left"] = live_variables()
    return results


@pytest.fixture(scope="module")
def traced(checkpoints):
    done = subprocess.run(
        [sys.executable, "-m", __name__, checkpoints["bert"].parent],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert not done.returncode, done.stderr[-3000:]
    return json.loads(done.stdout)


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_each_step_is_one_static_bfloat16_program_for_all_replicas(traced, name):
    untrained = sum("training" not in stage for stage in traced[name])
    assert untrained == (len(traced[name]) if "zero_shot" in name else 0)
    for stage in traced[name]:
        for kind, program in stage.items():
            assert program["replicas"] == [REPLICAS]
            assert program["bfloat16"] and program["shapes"] and not program["dynamic"]
            operations = set(program["operations"])
            assert not operations & {"PyFunc", "EagerPyFunc", "Where", "Unique", "VarHandleOp"}
            assert ("CrossReplicaSum" in operations) == (kind == "training")
            update = "AssignVariableOp" if name in ("LAMB", "Adafactor") else "ResourceApplyAdam"
            assert (update in operations) == (kind == "training")


@pytest.mark.long
def test_the_strategy_keeps_no_variable_of_a_finished_stage(traced):
    assert traced["variables left"] == 0


if __name__ == "__main__":
    print(json.dumps(trace_all(sys.argv[1])))

"""A recipe's training records: making them, checking them, and how many steps they give."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nq import migrate
from nq.config import code, describe
from nq.config.parts import Phase
from nq.data.readers.input_log import fingerprinted_for
from nq.data.readers.reading import Source
from nq.data.records import manifest as manifests
from nq.data.records import viewer
from nq.data.records.manifest import Manifest
from nq.data.records.mined import MinedScores
from nq.data.records.page_records import RecordMaker
from nq.data.records.writer import FINISHED, remove_leftovers, write_records
from nq.data.windowing.windowing import QuestionForm
from nq.pipeline.estimates import disk_needs
from nq.pipeline.work import Work
from nq.recipes.recipe import Recipe
from nq.system import checksums, console, disk, files
from nq.system.errors import Damaged, NqError
from nq.system.runtime import on_this_host
from nq.system.stored import Stamp

# What the ids and labels mean. Records that differ only in other settings can still be trained on.
_MEANING = ("max_length", "max_title_length", "markup", "segmenter", "head")


def create_records(
    recipe: Recipe,
    source: Source,
    folder: str,
    holdout: float = 0.0,
    mined_dir: str | None = None,
    other_folders: Sequence[str] = (),
) -> Manifest:
    """Makes the records, unless the folder holds them already.

    `other_folders` may hold unfinished work on the same input, from before it was mended.
    """
    if bool(mined_dir) != recipe.sampler.NEEDS_MINED_SCORES:
        raise NqError("--mined_dir, from nq.mine, and MinedNegatives must be given together")

    def fingerprint_for(pages: Source) -> str:
        return records_fingerprint(recipe, pages, holdout, mined_dir)

    with files.exclusive(folder):
        source, found = fingerprinted_for(source, folder), manifests.manifest_to_replace(folder)
        # A training of an earlier release may be under way on them.
        if found and found.question_form == "unrecorded" and not source.read_as:
            earlier = migrate.as_trained_by("0.2.0", source)
            source = earlier if found.fingerprint == fingerprint_for(earlier) else source
        fingerprint, epochs = fingerprint_for(source), _first_epochs(recipe)
        stamp = Stamp(folder, FINISHED, made_from(recipe, Phase.RECORDS))
        work = _stored_records(stamp, found, fingerprint, source.checksum)
        if work.is_up_to_date(f"the records in {folder} are made again") and found:
            if plan_schedule(recipe, folder, found):
                remove_leftovers(folder, found)
                stamp.confirm()
                console.say(f"The records in {folder} are up to date")
                return found
            epochs = epochs_to_make(recipe, found)
        elif found and found.is_of(fingerprint, source.checksum):  # Another stage may use more.
            epochs = max(epochs, len(found.epochs))
        elif source.question_hash.has_wrong_offsets:
            unchecked = _fingerprint_of(recipe, source.bytes_fingerprint, holdout, mined_dir)
            _report_wrong_offsets(source, unchecked, [folder, *other_folders])

        form: QuestionForm = "unrecorded" if source.read_as else "written"
        maker = dataclasses.replace(record_maker(recipe, holdout, form), epochs=epochs)
        if mined_dir:
            mined = MinedScores(mined_dir)
            mined.check()
            maker = dataclasses.replace(maker, mined=mined)
        disk.check_space(disk_needs.for_records(maker, source, folder))
        while True:  # Under a budget of positions, only the records show how many epochs it takes.
            with disk.explaining_full(folder, functools.partial(_need, maker, source, folder)):
                manifest = write_records(
                    source,
                    maker,
                    folder,
                    fingerprint=fingerprint,
                    settings=describe.bindings(recipe, Phase.RECORDS),
                    shuffle_buffer=recipe.shuffle_buffer,
                    fingerprint_without_input=fingerprint_for(Source((), known_fingerprint="none")),
                    other_folders=other_folders,
                    made_from=stamp.checksums,
                )
            if plan_schedule(recipe, folder, manifest):
                break
            maker = dataclasses.replace(maker, epochs=epochs_to_make(recipe, manifest))
    held_out = f", of which {manifest.held_out:,} are held out" if manifest.held_out else ""
    console.say(f"Read {manifest.examples:,} pages{held_out}. The records are in {folder}")
    console.say(manifest.summary())
    return manifest


def record_maker(
    recipe: Recipe, holdout: float = 0.0, question_form: QuestionForm = "written"
) -> RecordMaker:
    """Without mined scores."""
    return RecordMaker(
        windowing=recipe.windowing(recipe.vocabulary(), question_form),
        augmenters=recipe.augmenters,
        sampler=recipe.sampler,
        labeller=recipe.head,
        epochs=_first_epochs(recipe),
        seed=recipe.random_seed,
        fresh_epochs=recipe.fresh_epochs,
        holdout=holdout,
        labelling=recipe.labelling,
        kept_back=recipe.kept_back,
    )


def _first_epochs(recipe: Recipe) -> int:
    """Under a budget, the first epoch shows how many are needed."""
    return 1 if recipe.training.positions else recipe.training.epochs


def records_fingerprint(
    recipe: Recipe, source: Source, holdout: float = 0.0, mined_dir: str | None = None
) -> str:
    """Leaves out the number of epochs: records with more serve a run with fewer."""
    # Only these differ from the questions of earlier releases, whose other records still serve.
    has_mark = recipe.markup.question_words("why")[-1:] == ["?"]
    is_written = (source.own_paths or has_mark) and not source.read_as
    pages = f"{source.fingerprint}, as written" if is_written else source.fingerprint
    return _fingerprint_of(recipe, pages, holdout, mined_dir)


def made_from(recipe: Recipe, phase: Phase) -> dict[str, str]:
    """Checksums of what no fingerprint covers, for a Stamp."""
    return recipe.vocabulary().checksums | code.checksums(recipe, phase)


def _fingerprint_of(recipe: Recipe, pages: str, holdout: float, mined_dir: str | None) -> str:
    return describe.fingerprint(
        describe.bindings(recipe, Phase.RECORDS),
        recipe.vocabulary().fingerprint,
        pages,
        holdout,
        MinedScores(mined_dir).manifest.fingerprint if mined_dir else None,
    )


def _stored_records(
    stamp: Stamp, found: Manifest | None, fingerprint: str, input_checksum: str | None
) -> Work:
    wanted = {"the input or a setting": fingerprint}
    if input_checksum:
        wanted["the input"] = input_checksum

    def read() -> dict[str, str] | None:
        if found:  # A checksum that one side lacks contradicts nothing.
            known = {"the input": found.input_checksum or input_checksum} if input_checksum else {}
            return {"the input or a setting": found.fingerprint, **known}
        if manifests.has_manifest(stamp.folder):
            raise Damaged.at(os.path.join(stamp.folder, manifests.FILE_NAME), "is damaged")
        return None

    def check_files() -> None:
        if found and (path := manifests.damaged_file(stamp.folder, found)):
            raise Damaged.at(path, "is missing or damaged")

    return Work(stamp, wanted, read, check_files)


def _report_wrong_offsets(source: Source, fingerprint: str, folders: Sequence[str]) -> None:
    for folder in folders:
        if (found := manifests.manifest_to_replace(folder)) and found.fingerprint == fingerprint:
            console.notice(
                f"the records in {folder} were made from wrong answer offsets in {source},"
                " so they are made again"
            )


def _need(maker: RecordMaker, source: Source, folder: str) -> str:
    size, _ = disk.peak(disk_needs.sampled_for_records(maker, source, folder))
    return f"about {disk.readable(size)} more"


def check_records(recipe: Recipe, folder: str) -> Manifest:
    """Refuses records that the recipe's model cannot be trained on."""
    manifest = manifests.read_manifest(folder)
    cure = "give nq.train the gin settings that made them, or make them again"
    if manifest.tokenizer_fingerprint != recipe.vocabulary().fingerprint:
        raise NqError.at(
            folder,
            f"the records were made for another tokenizer than that of {recipe.encoder.weights}",
            f"{cure}; with --init_from, give that to nq.create_tfrecords too",
        )
    if changes := Stamp(folder, FINISHED, made_from(recipe, Phase.RECORDS)).changes():
        raise NqError.at(folder, f"{changes[0]} since the records were made", "make them again")
    meaning = describe.bindings(recipe, Phase.RECORDS, _MEANING)
    for key, value in meaning.items():
        if manifest.settings.get(key, value) != value and not key.endswith(".stride"):
            raise NqError.at(
                folder,
                f"the records have {_with_macro(key)} = {manifest.settings[key]}, but the model"
                f" has {value}",
                cure,
            )
    if path := manifests.damaged_shard(folder, manifest):
        raise NqError.at(path, "the shard is missing or damaged", "run nq.create_tfrecords again")
    if name := manifest.questions_file:
        path = os.path.join(folder, name)
        if problem := checksums.mismatch(path, manifest.checksums.get(name), manifests.FILE_NAME):
            raise problem.with_cure("run nq.create_tfrecords again")
    asked = describe.bindings(recipe, Phase.RECORDS)
    for key in manifest.settings.keys() & asked.keys() - {"Recipe.seed"}:
        if manifest.settings[key] != asked[key]:
            console.notice(f"the records were made with {key} = {manifest.settings[key]}")
    return manifest


def _with_macro(key: str) -> str:
    return f"{key} (MAX_LENGTH)" if key == "Recipe.max_length" else key


class Schedule(NamedTuple):
    epochs: int  # those that it reaches
    steps: int
    spent: list[int] | None  # the positions after 0, 1, ... steps; None if they were not counted


def plan_schedule(recipe: Recipe, folder: str, manifest: Manifest) -> Schedule | None:
    """None if the records end before the stage does."""
    training = recipe.training
    windows = list(itertools.accumulate(epoch.windows for epoch in manifest.epochs))
    if not training.positions:
        if len(windows) < training.epochs:
            return None
        total = windows[training.epochs - 1]
        steps = training.steps_for(total)
        if not _is_padded(recipe):  # Counting would read every record.
            return Schedule(training.epochs, steps, None)
        taken = np.minimum(np.arange(steps + 1) * training.batch_size, total)
        return Schedule(training.epochs, steps, (taken * _row_positions(recipe)).tolist())

    spent = [0]
    for positions in _positions_of_batches(recipe, folder, manifest):
        after = spent[-1] + round(positions * recipe.position_cost)
        if after <= training.positions:
            spent.append(after)
        if after >= training.positions or len(spent) - 1 == training.max_steps:
            break
    else:
        return None
    if len(spent) == 1:
        raise NqError(
            f"TRAIN_POSITIONS leaves a stage {training.positions:,} positions, too few for one step"
        )
    steps = len(spent) - 1
    return Schedule(int(np.searchsorted(windows, steps * training.batch_size)) + 1, steps, spent)


def epochs_to_make(recipe: Recipe, manifest: Manifest) -> int:
    """For records that are too few. Enough, unless packing or buckets make windows cheaper."""
    training = recipe.training
    if not training.positions:
        return training.epochs
    wanted = training.steps_for(training.positions // _row_positions(recipe)) * training.batch_size
    per_epoch = np.mean([epoch.windows for epoch in manifest.epochs])
    return max(2 * len(manifest.epochs), math.ceil((wanted + training.batch_size) / per_epoch))


def _row_positions(recipe: Recipe) -> int:
    return round(recipe.max_length * recipe.position_cost)


def _is_padded(recipe: Recipe) -> bool:
    """Whether every window takes a whole row of MAX_LENGTH."""
    return not recipe.hardware.packing and len(recipe.hardware.lengths(recipe.max_length)) == 1


def _positions_of_batches(recipe: Recipe, folder: str, manifest: Manifest) -> Iterator[int]:
    """The positions of the rows that each whole batch fills in one encoder."""
    size, length = recipe.training.batch_size, recipe.max_length
    if _is_padded(recipe):
        batches = sum(epoch.windows for epoch in manifest.epochs) // size
        yield from itertools.repeat(size * length, batches)
        return
    import tensorflow as tf

    from nq.modeling.packing import arrange

    offsets = tf.function(lambda lengths: arrange(lengths, length, size, size, 1)[1])
    lengths = (
        len(window["roles"])
        for epoch in range(1, len(manifest.epochs) + 1)
        for window in viewer.read_windows(folder, manifest, epoch)
    )
    while len(batch := list(itertools.islice(lengths, size))) == size:
        if not recipe.hardware.packing:
            buckets = np.array(recipe.hardware.lengths(length))
            yield int(buckets[buckets.searchsorted(batch)].sum())
            continue
        with on_this_host():
            last = int(offsets(np.array(batch, np.int32)).numpy().max())
        yield (last // length + 1) * length

"""Saved work outlives bad input, follows an edit of the input, and leaves nothing behind."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from nq.data.readers import input_log, reading
from nq.data.readers.reading import Source
from nq.data.records import manifest, writer
from nq.pipeline import training
from nq.pipeline.stages import mine
from nq.system import checksums, files
from nq.system.errors import MachineError, NqError
from tests.builders import command, interrupted_at
from tests.tiny_checkpoints import write_checkpoint

COMMANDS = ["create_tfrecords", "predict", "mine"]


@pytest.fixture
def lines(pages):
    return Path(pages["train"]).read_text().splitlines(True)[:30]


@pytest.fixture
def work(finished_run, tiny, tmp_path, capsys, monkeypatch):
    """Runs a command on these lines. Gives what it printed, and a summary of its folder."""
    monkeypatch.setattr(mine, "PAGES_PER_SHARD", 10)

    def work(name, lines, folder="out", **flags):
        (tmp_path / "pages").write_text("".join(lines))
        flags |= (
            {"gin_file": tiny} if name == COMMANDS[0] else {"model_dir": finished_run / "model"}
        )
        capsys.readouterr()
        command(name, input=tmp_path / "pages", output_dir=tmp_path / folder, **flags)
        exact = (".tfrecord", ".csv")  # Other batches round the scores otherwise.
        paths = filter(Path.is_file, (tmp_path / folder).iterdir())
        return "".join(capsys.readouterr()), {
            p.name: p.suffix in exact and p.read_bytes() for p in paths
        }

    return work


@pytest.mark.long
@pytest.mark.eager
@pytest.mark.parametrize("cure", ["skipped", "mended"])
@pytest.mark.parametrize("name", COMMANDS)
def test_after_a_bad_record_the_work_goes_on(name, cure, work, lines):
    bad = [*lines[:20], "{broken\n", *lines[21:]]
    for _ in range(2):
        with pytest.raises(NqError, match="pages:21: broken JSON"):
            work(name, bad)
    given, flags = (bad, {"skip_bad_records": True}) if cure == "skipped" else (lines, {})
    output, result = work(name, given, **flags)
    assert "Resuming after 20 pages" in output
    assert result == work(name, given, "unbroken", **flags)[1]


@pytest.mark.long
@pytest.mark.eager
@pytest.mark.parametrize(("name", "kept"), list(zip(COMMANDS, [None, 12, 10], strict=True)))
def test_an_edit_to_what_was_read_is_not_passed_over(name, kept, work, lines):
    with pytest.raises(NqError):
        work(name, [*lines[:20], "{broken\n"])
    lines[12] = json.dumps(json.loads(lines[12]) | {"question_text": "who"}) + "\n"
    output, result = work(name, lines)
    assert (f"Resuming after {kept} pages" if kept else "only its first 12 pages") in output
    assert result == work(name, lines, "unbroken")[1]


@pytest.mark.eager
@pytest.mark.parametrize("name", COMMANDS[:2])
def test_a_read_that_fails_is_no_damage_and_costs_no_work(name, work, lines, monkeypatch):
    split = reading.read_records.__globals__["_split"]

    def failing(*arguments):
        yield from list(split(*arguments))[:20]
        raise OSError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(MachineError, match="pages: cannot be read"):
        patch.setattr("nq.data.readers.containers._split", failing)
        work(name, lines)
    assert "Resuming after 20 pages" in work(name, lines)[0]


@pytest.mark.parametrize("place", ["local", "ram"])
def test_a_run_takes_its_records_along_to_the_mended_file_s_folder(
    place, tiny, lines, tmp_path, capsys, monkeypatch
):
    records = str(tmp_path / "records") if place == "local" else f"ram://{tmp_path.name}"
    flags = {"gin_file": tiny, "train": tmp_path / "pages", "records_dir": records}
    (tmp_path / "pages").write_text("".join(lines[:20]) + "{broken")
    with pytest.raises(NqError, match="pages:21"):
        command("run", output_dir=tmp_path / "run", **flags)
    (tmp_path / "pages").write_text("".join(lines))
    with interrupted_at(training, "train_model", 1):
        command("run", output_dir=tmp_path / "run", **flags)
    assert "Resuming after 20 pages" in capsys.readouterr().out
    assert place == "ram" or len(os.listdir(records)) == 1


@pytest.mark.eager
def test_only_the_missing_shard_of_scores_is_mined_again(work, lines, tmp_path):
    work("mine", lines)
    first, second, third = sorted(tmp_path.glob("out/*.npz"))
    times = [one.stat().st_mtime_ns for one in (first, third)]
    second.unlink()
    assert f"{second}: is missing, so scores are made again" in work("mine", lines)[0]
    assert second.exists() and times == [one.stat().st_mtime_ns for one in (first, third)]


def test_older_records_with_a_cut_held_out_file_are_made_again(work, lines, tmp_path):
    work("create_tfrecords", lines, holdout=0.4)
    path, held_out = tmp_path / "out/manifest.json", tmp_path / "out/held-out.jsonl"
    values, whole = json.loads(path.read_text()), held_out.read_text()
    path.write_text(json.dumps({k: v for k, v in values.items() if "checksum" not in k}))
    assert "up to date" in work("create_tfrecords", lines, holdout=0.4)[0]
    held_out.write_text("".join(whole.splitlines(True)[:-1]))
    work("create_tfrecords", lines, holdout=0.4)
    assert held_out.read_text() == whole


@pytest.mark.long
def test_a_corrupt_shard_without_a_checksum_is_named_by_training(records, tiny, tmp_path):
    copy = shutil.copytree(records, tmp_path / "records")
    found = manifest.read_manifest(str(copy))
    found.checksums.clear()
    manifest.write_manifest(str(copy), found)
    shard = sorted(copy.glob("*.tfrecord"))[1]
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(NqError, match=f"{shard.name}: a shard is corrupt"):
        command("train", records_dir=copy, model_dir=tmp_path / "model", gin_file=tiny)


@pytest.mark.parametrize("name", ["create_tfrecords", "mine"])
def test_someone_else_s_manifest_is_not_overwritten(name, work, lines, tmp_path):
    files.write_bytes(str(tmp_path / "out/manifest.json"), b'{"mine": 1}')
    with pytest.raises(NqError, match=r"manifest.json: is damaged, or is another kind of file"):
        work(name, lines)
    assert os.listdir(tmp_path / "out") == ["manifest.json"]


def test_a_repeated_run_removes_what_kills_left_and_nothing_else(
    finished_run, tiny, pages, tmp_path
):
    run = shutil.copytree(finished_run, tmp_path / "run")
    records = next(run.glob("records/*")).relative_to(run)
    for name in (
        ".evidence-0123.partial",
        ".mine.partial",
        "model/.notes.partial",
        f"{records}/notes.tfrecord",
    ):
        files.write_bytes(str(run / name), b"the user's")
    before = set(run.rglob("*"))
    for name in (
        *(".submission.csv.partial", "model/.model.json.partial"),
        *("model/.update.partial/config.gin", "model/training/checkpoints/step-4/data"),
        *("model/training/best/step-4.safetensors", f"{records}/.records.partial"),
        *(f"{records}/0123abcd-epoch00-00000.tfrecord", f"{records}/.0123abcd-pieces.json.partial"),
    ):
        files.write_bytes(str(run / name), b"left")
    command("run", output_dir=run, gin_file=tiny, **pages)
    assert set(run.rglob("*")) == before


def test_work_on_more_epochs_is_no_leftover(work, lines):
    work("create_tfrecords", lines)
    with interrupted_at(writer, "_write_epochs", 1):
        work("create_tfrecords", lines, gin_param="EPOCHS=5")
    assert "up to date" in work("create_tfrecords", lines)[0]
    assert "Resuming after 30" in work("create_tfrecords", lines, gin_param="EPOCHS=5")[0]


@pytest.mark.eager
def test_pretrained_weights_that_were_written_again_are_not_passed_over(
    records, tiny, checkpoints, tmp_path
):
    own = shutil.copytree(checkpoints["bert"], tmp_path / "own")
    params = [f"checkpoint_encoder.weights='{own}'", "MAX_STEPS=1"]
    flags = {"records_dir": records, "model_dir": tmp_path / "m", "gin_file": tiny}
    for _ in range(2):
        command("train", gin_param=params, **flags)
    shutil.copy(write_checkpoint(tmp_path / "new", "bert", 1) / "model.safetensors", own)
    with pytest.raises(NqError, match=f"the weights in {own} changed"):
        command("train", gin_param=params, **flags)


@pytest.fixture
def large(lines, tmp_path, monkeypatch):
    """A file that is known by two small samples. Gives an edit that falls between them."""
    monkeypatch.setattr(checksums, "_SAMPLES", 2)
    monkeypatch.setattr(checksums, "_BLOCK", 64)
    path = tmp_path / "large"
    path.write_text("".join(lines))

    def edit(old="<H1>", new="<H2>"):
        before, sampled = path.stat(), checksums.sampled_fingerprint([str(path)])
        with open(path, "r+b") as file:
            file.seek(path.read_text().index(old, 2000))
            file.write(new.encode())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert checksums.sampled_fingerprint([str(path)]) == sampled

    return str(path), edit


@pytest.mark.long
@pytest.mark.eager
def test_an_edit_between_the_samples_of_a_large_file_is_noticed(
    large, tiny, tmp_path, capsys, monkeypatch
):
    def is_trained():
        command(
            "run", output_dir=tmp_path / "run", gin_file=tiny, gin_param="MAX_STEPS=1", train=path
        )
        return "Training for" in capsys.readouterr().out

    path, edit = large
    before = Source.of(path).fingerprint
    assert is_trained()
    with monkeypatch.context() as patch:
        patch.delattr(input_log, "_with_input")  # The folder remembers the file.
        assert not is_trained()
    (tmp_path / "run/.inputs.json").unlink()  # as in a folder of nq 0.1.0, or a careless copy
    assert not is_trained()
    edit()
    assert Source.of(path).fingerprint != before
    assert is_trained()
    (tmp_path / "run/.inputs.json").unlink()
    assert not is_trained()


@pytest.mark.eager
def test_it_is_noticed_in_records_from_a_new_folder_too(large, tiny, tmp_path):
    def train(records):
        command("create_tfrecords", input=path, output_dir=tmp_path / records, **gin)
        command("train", records_dir=tmp_path / records, model_dir=tmp_path / "model", **gin)

    (path, edit), gin = large, {"gin_file": tiny, "gin_param": "MAX_STEPS=1"}
    train("first")
    edit()
    with pytest.raises(NqError, match=r"was trained with other settings .*the input's checksum"):
        train("second")

import codecs
import gzip
import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

from nq.data.documents import limits
from nq.data.readers import reading
from nq.data.readers.containers import RecordBatch, read_records
from nq.data.readers.reading import Source, read_examples
from nq.data.records import writer
from nq.data.records.manifest import read_manifest
from nq.data.records.page_records import RecordMaker
from nq.system import workers
from nq.system.errors import NqError
from tests.builders import command, page, write_pages


@pytest.fixture
def make(tmp_path, tiny, pages):
    def make(name, *params, recipe="recipes/second_place.gin", **flags):
        flags.setdefault("input", pages["train"])
        folder = tmp_path / name
        command(
            "create_tfrecords",
            output_dir=folder,
            gin_file=[recipe, tiny],
            gin_param=params,
            **flags,
        )
        return folder

    return make


def epochs_of(folder):
    paths = [[str(folder / s.name) for s in e.shards] for e in read_manifest(str(folder)).epochs]
    return [list(tf.data.TFRecordDataset(shards).as_numpy_iterator()) for shards in paths]


def ids_of(epoch):
    return [
        tf.train.Example.FromString(r).features.feature["example_id"].int64_list.value[0]
        for r in epoch
    ]


def ids_in(path):
    return [example.example_id for example in read_examples(Source.of(str(path)))]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*.*")}


def test_shards_are_shuffled_and_the_manifest_counts_them(make, pages, monkeypatch, capsys):
    monkeypatch.setattr(writer, "WINDOWS_PER_SHARD", 40)
    folder = make("records")
    manifest, epochs = read_manifest(str(folder)), epochs_of(folder)
    assert manifest.examples == sum(manifest.pages.values()) == 60
    assert [len(epoch) for epoch in epochs] == [sum(e.labels.values()) for e in manifest.epochs]
    assert len(manifest.epochs[0].shards) > 1
    order = list(map(ids_in(pages["train"]).index, ids_of(epochs[0])))
    assert max(order[:10]) > 30
    assert set(os.listdir(folder)) == {"manifest.json", *manifest.file_names()}
    assert "Unreachable gold answers" in capsys.readouterr().out


@pytest.mark.parametrize("share", [0.0, 0.2, 0.4])
def test_the_empty_share_is_met_exactly(make, share):
    for epoch in read_manifest(str(make("records", f"EmptyShare.share={share}"))).epochs:
        assert epoch.labels["none"] == pytest.approx(share * epoch.windows, abs=0.5)


def test_epochs_are_fresh_except_as_published(make, pages):
    first, second = epochs_of(
        make("fresh", "EmptyShare.share=0.2", "Crop.words=30", "Crop.max_words_before=9")
    )
    assert len(set(first) - set(second)) > len(first) / 2
    first, second = epochs_of(
        make("published", "Recipe.shuffle_buffer=2", recipe="recipes/second_place_published.gin")
    )
    assert first == second
    order = list(map(ids_in(pages["train"]).index, ids_of(first)))
    assert max(order[:10]) < 30


@pytest.mark.long
def test_the_records_depend_on_the_seed_but_not_on_the_workers(make, monkeypatch):
    monkeypatch.setattr(writer, "WINDOWS_PER_SHARD", 40)
    alone = contents(make("alone", "EmptyShare.share=0.2", num_workers=1))
    assert epochs_of(make("other", "EmptyShare.share=0.2", "SEED=1")) != epochs_of(
        make("alone", "EmptyShare.share=0.2")
    )
    monkeypatch.setattr(workers, "SECONDS_BEFORE_WORKERS", 0)
    monkeypatch.setattr(reading, "_TASK_BYTES", 3000)
    assert contents(make("workers", "EmptyShare.share=0.2", num_workers=2)) == alone


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_worker_reads_its_own_records_from_a_plain_file(pack, pages, tmp_path, monkeypatch):
    lines = Path(pages["dev"]).read_bytes().splitlines()
    monkeypatch.setattr(limits, "RECORD_BYTES", 20_000)
    between = b"\r\n\n" + b"x" * 50_000 + b"\n" + codecs.BOM_UTF8
    (path := tmp_path / "pages").write_bytes(pack(codecs.BOM_UTF8 + between.join(lines)))
    records = list(read_records(str(path), reject=lambda *_: None))
    sent = pickle.dumps(RecordBatch(records))
    assert [record.text.strip() for record in pickle.loads(sent).read()] == lines
    assert (lines[0] in sent) == (pack is gzip.compress)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_an_input_that_moves_as_it_is_read_is_read_whole(is_replaced, pages, tmp_path, monkeypatch):
    path = Path(shutil.copy(pages["train"], tmp_path / "pages"))

    def as_a_worker(function, tasks, _):
        for number, task in enumerate(tasks):
            if number == 2:
                moved = path.rename(tmp_path / "moved")
                if is_replaced:
                    path.write_bytes(moved.read_bytes().replace(b"a", b"o"))
            yield function(pickle.loads(pickle.dumps(task)))

    wanted = [page.question for page in read_examples(Source.of(str(path)))]
    monkeypatch.setattr(reading, "_TASK_BYTES", 3000)
    monkeypatch.setattr(workers, "map_in_processes", as_a_worker)
    assert [page.question for page in read_examples(Source.of(str(path)))] == wanted
    assert (tmp_path / "moved").exists()


def test_records_that_the_shuffle_compresses_come_out_the_same(make, monkeypatch):
    plain = contents(make("plain", holdout=0.3))
    monkeypatch.setattr(writer, "MOST_PLAIN_BYTES", 0)
    assert contents(make("compressed", holdout=0.3)) == plain


def test_held_out_pages_are_kept_apart_whatever_the_seed(make):
    folder, other = make("records", holdout=0.3), make("other", "SEED=5", holdout=0.3)
    held_out = ids_in(folder / "held-out.jsonl")
    assert 10 < len(held_out) == read_manifest(str(folder)).held_out < 30
    assert held_out == ids_in(other / "held-out.jsonl")
    assert not set(held_out) & {i for epoch in epochs_of(folder) for i in ids_of(epoch)}


def test_unreachable_answers_are_counted_by_reason(make, tmp_path):
    text = "<P> " + "fox " * 60 + "</P> <Ul> <Li> owl </Li> </Ul> <P> deer </P>"
    labels = [
        {"long": 0, "shorts": [(1, 2)]},
        {"long": 0, "shorts": [(1, 2), (3, 4)]},
        {"long": 0, "shorts": [(1, 33)]},
        {"long": 0},
        {"long": 2, "shorts": [(64, 65)]},
        {"long": 3, "yes_no": "YES"},
    ]
    path = write_pages(
        tmp_path / "pages", [page(text, example_id=n, **one) for n, one in enumerate(labels)]
    )
    folder = make("records", "ContextMarkers.max_contexts=2", recipe="joint.gin", input=path)
    assert read_manifest(str(folder)).unreachable == {
        "long: no window holds its target": 1,
        "long: not among the candidates offered": 2,
        "short: no window holds its target": 1,
        "short: over 30 pieces": 1,
        "short: several spans": 1,
    }


def test_bad_input_leaves_no_records_and_harms_no_earlier_records(make, pages, tmp_path):
    lines = Path(pages["train"]).read_text().splitlines()
    unlabelled = json.dumps(json.loads(lines[9]) | {"annotations": None})
    (tmp_path / "bad").write_text("\n".join([*lines[:9], unlabelled]))
    before = contents(make("earlier"))
    for name in ("new", "earlier"):
        with pytest.raises(NqError, match="bad:10: the page has no annotations"):
            make(name, input=tmp_path / "bad")
    assert not contents(tmp_path / "new")
    assert contents(tmp_path / "earlier") == before


def test_new_settings_set_the_old_shards_aside(make):
    old = contents(make("records"))
    assert contents(make("records", "SEED=1")) == contents(make("clean", "SEED=1"))
    assert contents(make("records", "SEED=1") / "superseded/records-1") == old


def test_an_interrupted_run_goes_on_to_the_same_records(make, monkeypatch, capsys):
    whole, calls, original = (
        contents(make("whole", "EmptyShare.share=0.2")),
        [],
        RecordMaker.records_of_pages,
    )

    def interrupted_once(self, examples):
        calls.extend(examples)
        if len(calls) == 25:
            raise KeyboardInterrupt
        return original(self, examples)

    monkeypatch.setattr(RecordMaker, "records_of_pages", interrupted_once)
    monkeypatch.setattr(writer, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(reading, "_TASK_BYTES", 1)
    with pytest.raises(KeyboardInterrupt):
        make("broken", "EmptyShare.share=0.2")
    assert contents(make("broken", "EmptyShare.share=0.2")) == whole
    assert "Resuming after 24 pages" in capsys.readouterr().out

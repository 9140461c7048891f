import os
import pickle
import subprocess
import sys

import pytest

from nq.system import checksums, files, workers
from nq.system.errors import Damaged, NqError, located
from tests.builders import ROOT


@pytest.fixture(params=["local", "ram"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "local" else f"ram://{tmp_path.name}"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(folder):
    files.write_bytes(f"{folder}/file", b"old")
    with pytest.raises(OSError, match="full"), files.writing(f"{folder}/file") as file:
        file.write(b"half")
        raise OSError("full")
    assert (files.names_in(folder), files.read_bytes(f"{folder}/file")) == (["file"], b"old")


def test_folders_are_copied_moved_and_fingerprinted_by_content(folder):
    files.write_bytes(f"{folder}/a/deep/file", b"one")
    files.copy(f"{folder}/a", f"{folder}/b")
    files.rename(f"{folder}/b", f"{folder}/c")
    assert files.names_in(folder) == ["a", "c"]
    paths = files.expand([f"{folder}/*/deep/file"])
    assert checksums.content_fingerprint(paths[:1]) == checksums.content_fingerprint(paths[1:])
    files.write_bytes(paths[0], b"two")
    assert checksums.content_fingerprint(paths[:1]) != checksums.content_fingerprint(paths[1:])


def test_a_second_command_is_kept_out_of_a_folder(tmp_path):
    program = f"from nq.system import files\nwith files.exclusive({str(tmp_path)!r}): pass"
    with files.exclusive(str(tmp_path)), files.exclusive(str(tmp_path)):
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True
        )
    assert "another command is writing here" in done.stderr
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_workers_keep_the_order_and_read_only_a_little_ahead(monkeypatch):
    monkeypatch.setattr(workers, "SECONDS_BEFORE_WORKERS", 0)
    tasks = iter(range(1000))
    results = workers.map_in_processes(lambda task: (task, os.getpid()), tasks, num_workers=2)
    first = [next(results) for _ in range(20)]
    results.close()
    assert [task for task, _ in first] == list(range(20))
    assert os.getpid() not in {pid for _, pid in first}
    assert next(tasks) < 30


def test_a_dead_worker_is_an_error_and_not_a_hang(monkeypatch):
    monkeypatch.setattr(workers, "SECONDS_BEFORE_WORKERS", 0)
    with pytest.raises(NqError, match="a worker died"):
        list(workers.map_in_processes(lambda _: os._exit(1), range(5), num_workers=2))


def test_every_byte_of_a_large_file_counts(tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(300 << 20)
        before = checksums.content_fingerprint([file.name])
        file.seek((1 << 20) + 5)  # between the first two of 256 samples
        file.write(b"x")
    assert checksums.content_fingerprint([file.name]) != before


def test_an_error_keeps_its_fields_in_a_worker_and_under_another_path():
    error = pickle.loads(pickle.dumps(Damaged.at("a; b.json", "is cut off; really", "copy it")))
    assert (error.path, error.problem, error.cure) == ("a; b.json", "is cut off; really", "copy it")
    assert str(error) == "a; b.json: is cut off; really; copy it"
    with pytest.raises(NqError) as raised, located("rows.csv:3"):
        raise error
    assert (raised.value.path, raised.value.cure) == ("rows.csv:3", "copy it")
    assert raised.value.summary == "rows.csv:3: a; b.json: is cut off; really"


def test_text_is_read_as_windows_saves_it_or_refused_by_its_line(tmp_path):
    (tmp_path / "a").write_bytes("é\r\nb\r\n".encode("utf-8-sig"))
    assert files.read_text(str(tmp_path / "a")) == "é\nb\n"
    (tmp_path / "a").write_bytes("a\né\n".encode("latin-1"))
    with pytest.raises(NqError, match="a:2: is not UTF-8 text"):
        files.read_text(str(tmp_path / "a"))

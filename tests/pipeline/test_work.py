import pytest

from nq.pipeline.work import Work
from nq.system.errors import Damaged, NqError
from nq.system.stored import Stamp

OLD, NEW = "0123456789abcdef", "fedcba9876543210"
STORED = {"Training.epochs": "2", "--dev": OLD}


def fail(error):
    def raising():
        raise error

    return raising


@pytest.fixture
def stamp(tmp_path):
    return Stamp(str(tmp_path), "weights", {"the code of Head": OLD})


@pytest.mark.parametrize(
    ("wanted", "changes"),
    [
        ({}, []),
        ({"Training.epochs": "3"}, ["Training.epochs: 2 -> 3"]),
        ({"Training.epochs": "3", "--dev": NEW}, ["Training.epochs: 2 -> 3", "--dev changed"]),
        ({"--dev": "None"}, ["--dev changed"]),
        ({"Crop.share": "0.5"}, ["Crop.share: unset -> 0.5"]),
    ],
)
def test_each_input_that_differs_is_a_reason(wanted, changes, stamp, capsys):
    work = Work(stamp, STORED | wanted, lambda: STORED)
    assert work.changes() == changes and work.is_up_to_date("it is redone") == (not changes)
    assert capsys.readouterr().err == (
        (changes and f"Notice: {'; '.join(changes)}, so it is redone\n") or ""
    )


def test_a_new_folder_has_no_changes_and_is_not_up_to_date(stamp, capsys):
    work = Work(stamp, STORED, lambda: None)
    assert not (work.changes() or work.is_up_to_date("it is redone") or capsys.readouterr().err)


def test_edited_code_is_a_reason_once_the_work_has_a_stamp(stamp):
    edited = Work(Stamp(stamp.folder, "weights", {"the code of Head": NEW}), STORED, lambda: STORED)
    assert edited.changes() == []
    stamp.confirm()
    assert edited.changes() == ["the code of Head changed"]


def test_damage_is_a_reason_but_another_error_is_raised(stamp):
    damage = fail(Damaged.at("shard", "is missing", "copy it"))
    assert Work(stamp, STORED, damage).changes() == ["shard: is missing"]
    assert Work(stamp, STORED, lambda: STORED, damage).changes() == ["shard: is missing"]
    with pytest.raises(NqError, match="upgrade nq"):
        Work(stamp, STORED, fail(NqError("has format version 2", "upgrade nq"))).changes()

import pytest

from nq.system.errors import NqError
from tests.builders import command, page, write_pages
from tests.tiny_checkpoints import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
def test_a_window_reads_as_text_with_its_labels(family, checkpoints, tmp_path, capsys):
    example = page("<P> made of red brick . </P>", "why", long=0, shorts=[(3, 5)], example_id=-7)
    pages, gin_file = write_pages(tmp_path / "pages", [example]), checkpoints[family] / "tiny.gin"
    command("create_tfrecords", input=pages, output_dir=tmp_path / "records", gin_file=gin_file)
    capsys.readouterr()
    command("view_records", records_dir=tmp_path / "records", example_id=-7, label="short")
    header, text = capsys.readouterr().out.splitlines()
    assert header.startswith("== -7: short, ") and "long_start=[" in header
    assert " [[long: <P> made of [[short: red brick :short]] . </P> " in text
    with pytest.raises(NqError, match="has no such window"):
        command("view_records", records_dir=tmp_path / "records", label="yes")

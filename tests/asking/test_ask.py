"""Answers with no training, and questions about any page."""

import dataclasses
import json
import re
import shlex
import shutil

import pytest

import nq
from nq import ask
from nq.answers.decide import Decider
from nq.answers.evidence import Answer, EvidenceFile
from nq.asking.answerer import Reply
from nq.config.parts import configurable
from nq.data.documents.saved_page import from_html, from_text
from nq.data.example import Span
from nq.data.readers.reading import Source, read_examples
from nq.pipeline.run import load_run, open_model
from nq.system.errors import NqError
from tests.builders import ROOT, ZERO_SHOT, command
from tests.tiny_checkpoints import write_ranker

MILL = ROOT / "docs/examples/mill.html"
ALWAYS = ["Thresholds.long=-99.0", "Thresholds.short=-99.0"]


@pytest.fixture(scope="module")
def public(checkpoints, tmp_path_factory):
    folder = write_ranker(tmp_path_factory.mktemp("public") / "bert", checkpoints["bert"])
    params = [f"checkpoint_encoder.weights='{folder}'", *ALWAYS]
    return {"gin_file": ["encoders/from_checkpoint.gin"], "gin_param": params}


def test_predict_needs_no_model_folder_and_run_makes_one_that_agrees(
    public, pages, tmp_path, capsys
):
    command("predict", input=pages["test"], output_dir=tmp_path / "direct", **public)
    out, err = capsys.readouterr()
    assert "public weights answer, by recipes/zero_shot_v2.gin" in err
    assert "submission.csv passes the submission check" in out
    settings = public | {"gin_file": ["recipes/zero_shot_v2.gin", *public["gin_file"]]}
    unused = {"train": pages["train"], "holdout": 0.1, "init_from": tmp_path}
    command("run", test=pages["test"], output_dir=tmp_path / "run", **settings, **unused)
    err = capsys.readouterr().err
    assert all(f"Notice: --{name} is not used" in err for name in unused)
    direct, stored = (
        list(EvidenceFile(f"{tmp_path}/{n}/evidence.jsonl")) for n in ("direct", "run")
    )
    assert direct == stored
    assert all(0 < sum(end - start for start, end in one.read) <= 2 for one in direct)
    assert all(one.answer.shorts and 0 <= one.answer.long_probability <= 1 for one in direct)
    examples = list(read_examples(Source.of(pages["test"])))
    for answer, one in zip(
        nq.Answerer(tmp_path / "run/model").answers(examples), direct, strict=True
    ):
        assert (answer.long, answer.shorts) == (one.answer.long, one.answer.shorts)


def test_a_checkpoint_without_the_head_is_refused(tiny, pages, tmp_path):
    with pytest.raises(NqError, match=r"lacks the weight pooler.weight"):
        command("predict", input=pages["test"], output_dir=tmp_path, gin_file=tiny)


def test_ask_prints_only_json_when_asked_and_loads_each_model_once(
    public, tmp_path, capsys, monkeypatch
):
    from nq.inference.predictor import Predictor

    loads, load = [], Predictor.load
    monkeypatch.setattr(Predictor, "load", lambda *given: loads.append(given) or load(*given))
    (tmp_path / "page").write_text("<p>It was founded in 1850.<script>no</script>")
    command("ask", page=tmp_path / "page", question=["When?", "Why?"], json=True, **public)
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert (first["question"], second["question"], len(loads)) == ("When?", "Why?", 2)
    assert first["long_answer"] == "It was founded in 1850."
    assert f"[[{first['short_answer']}]]" in first["marked_long_answer"]


@configurable
class OneRule(Decider):
    def check(self):
        if len(self.rules) > 1:
            raise NqError("OneRule takes one rule")


@pytest.mark.parametrize(
    "params",
    [
        ["RankedSpans.weights=[1, 1]", "PlainText.question_mark=False"],
        ["Recipe.markup=@TagTokens()", "Blend.combiner=@LogitSum()"],
        ["Ensemble.members=['reader']", "RankedSpans.weights=None"],
    ],
)
def test_settings_apply_over_the_default_recipe(params, public, capsys):
    settings = (public["gin_file"], public["gin_param"] + params)
    model = open_model(None, *settings)
    assert "by recipes/zero_shot_v2.gin" in capsys.readouterr().err
    whole = load_run(["recipes/zero_shot_v2.gin", *settings[0]], settings[1])
    assert model.config == whole.result.ensemble


def test_settings_that_the_default_refuses_are_tried_on_no_other_recipe(public):
    params = [*public["gin_param"], "Blend.decider=@OneRule()"]
    with pytest.raises(NqError, match="OneRule takes one rule"):
        open_model(None, public["gin_file"], params)
    assert len(open_model(None, [ZERO_SHOT, *public["gin_file"]], params).decider.rules) == 1


def test_a_whole_recipe_inherits_nothing(tiny, tmp_path):
    (own := tmp_path / "own.gin").write_text("Run.stages = [@Pretrained()]")
    model = open_model(None, [str(own), tiny])
    assert model.decider == Decider() and model.config == load_run([str(own), tiny]).result.recipe


@pytest.mark.parametrize("kind", ["long", "short"])
def test_a_threshold_that_no_probability_reaches_is_an_error(kind, public, tmp_path):
    params = [public["gin_param"][0], f"Thresholds.{kind}=12.0"]
    refusal = f"Thresholds.{kind} = 12 would withhold every answer"
    with pytest.raises(NqError, match=refusal):
        open_model(None, public["gin_file"], params)
    uncalibrated = open_model(None, [ZERO_SHOT, *public["gin_file"]], params)
    assert getattr(uncalibrated.decider.thresholds, kind) == 12
    gin_files = ["recipes/zero_shot_v2.gin", *public["gin_file"]]
    command("run", output_dir=tmp_path, gin_file=gin_files, gin_param=params[:1])
    with pytest.raises(NqError, match=refusal):
        open_model(f"{tmp_path}/model", (), params[1:])


def test_a_folder_a_file_of_questions_and_the_next_best(public, tmp_path, capsys):
    (tmp_path / "pages").mkdir()
    shutil.copy(MILL, tmp_path / "pages")
    (tmp_path / "pages/owls.md").write_text("# Owls\n\nAn owl hunts the fox at night.")
    (tmp_path / "questions.txt").write_text("What does an owl hunt?\nIs the cap of oak?\n")
    public = public | {"gin_param": [*public["gin_param"], "CandidateWindows.predict_nearest=1"]}
    asked = {"questions": tmp_path / "questions.txt", "json": True, "show_page": True, "top_k": 3}
    command("ask", page=tmp_path / "pages", **asked, **public)
    *pages, owl, cap = map(json.loads, capsys.readouterr().out.splitlines())
    texts = {one["source"]: one["page"] for one in pages}
    assert (owl["source"], owl["heading"]) == (f"{tmp_path}/pages/owls.md", "Owls")
    assert owl["alternatives"] and 0 < owl["probability"] < 1
    for one in (owl, *owl["alternatives"]):
        assert texts[one["source"]][one["start"] : one["end"]] == one["short_answer"]
    assert cap["short_answer"] is None and cap["source"].endswith("mill.html")
    assert "[[1984]] | [[Cap]]" in cap["passage"] and len(cap["long_answer"].splitlines()) == 9


def test_top_k_leaves_the_best_answer_and_a_folder_is_indexed_once(public, tmp_path):
    answerer = nq.Answerer(gin_files=public["gin_file"], gin_params=public["gin_param"])
    one, three = (answerer.ask("Who built it?", MILL, top_k) for top_k in (1, 3))
    assert dataclasses.replace(three, alternatives=()) == one and len(three.alternatives) == 2
    assert len({reply.short_answer for reply in (one, *three.alternatives)}) == 3
    assert str(three).count("Next best:") == 2 and f"Source: {MILL}" in str(one)
    pages, indexes = [MILL, from_text("An owl.")], []
    for question in ("Who?", "What?"):
        answerer.ask(question, pages)
        indexes.append(answerer._pages.collection._index.searcher)
    assert indexes[0] and indexes[0] is indexes[1]


def test_how_a_reply_reads():
    def shown(long_score, short_score, **fields):
        answer = Answer(long=Span(0, 6), long_score=long_score, short_score=short_score, **fields)
        return str(Reply.of("When?", from_text("Built in 1850."), answer)).splitlines()[1:]

    assert shown(2, 1, shorts=(Span(3, 4),)) == [
        "Short answer (score 1.0): 1850",
        "Long answer (score 2.0): Built in [[1850]].",
    ]
    assert shown(2, 1, shorts=(Span(3, 4), Span(1, 2))) == [
        "Short answer (score 1.0): Built; 1850",
        "Long answer (score 2.0): [[Built]] in [[1850]].",
    ]
    assert shown(2, 1, yes_no="YES")[0] == "Short answer (score 1.0): YES"
    assert shown(2, -1, shorts=(Span(3, 4),))[0] == "Short answer (score -1.0): none"
    assert shown(-2, -1) == ["The page has no answer (score -2.0)."]


@pytest.mark.slow
def test_public_weights_read_prose_tables_and_lists(tmp_path):
    (tmp_path / "page").write_text(
        "<h1>Far Mill</h1><p>Far Mill is a windmill in Kent. It was built by the town in 1850.</p>"
        "<table><tr><th>Height<td>21 metres<tr><th>Sails<td>Four</table>"
        "<ul><li>Opening hours: noon to dusk<li>Entry fee: 5 pounds</ul>"
    )
    answers = {
        "When was Far Mill built?": "1850",
        "What is the height?": "21 metres",
        "What is the entry fee for Far Mill?": "5 pounds",
    }
    # A bare row does not name its subject, so it can score below the shipped thresholds, and
    # loses to a paragraph that does if the question names it too.
    questions = [*answers, "Who won the world cup in 1998?"]
    *replies, unrelated = nq.Answerer(None, [ZERO_SHOT], ALWAYS).ask_all(
        questions, tmp_path / "page"
    )
    assert all(reply.long_score > unrelated.long_score for reply in replies)
    assert [reply.short_answer for reply in replies] == list(answers.values())


@pytest.mark.slow
def test_the_readmes_first_example_runs_as_written(capsys, monkeypatch):
    example = (ROOT / "README.md").read_text().split("```console\n$ ")[1].split("```")[0]
    line, _, printed = example.replace("\\\n", "").partition("\n")
    monkeypatch.chdir(ROOT)
    ask.main(shlex.split(line)[3:])
    # Another processor rounds otherwise.
    ours, theirs = (re.sub(r"0\.\d\d", "", text) for text in (capsys.readouterr().out, printed))
    assert ours == theirs


@pytest.mark.slow
def test_the_small_reader_finds_a_cell_and_abstains():
    answerer = nq.Answerer(gin_files=["recipes/zero_shot_small.gin"])
    questions = ["What material were the sails repaired with?", "Who won the world cup in 1998?"]
    cell, unrelated = answerer.ask_all(questions, MILL)
    assert (cell.short_answer, unrelated.long_answer) == ("Larch", None)


def test_an_answer_in_a_pdf_has_its_page_and_a_folder_does_not_leave_it_out(public, tmp_path):
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(str(tmp_path / "mill.pdf"))
    canvas.showPage()
    canvas.drawString(72, 600, "The mill was built in 1850.")
    canvas.save()
    (tmp_path / "empty.md").write_text("# Nothing")
    answerer = nq.Answerer(None, public["gin_file"], public["gin_param"])
    reply = answerer.ask("When was the mill built?", tmp_path)
    assert (reply.source, reply.page_number) == (str(tmp_path / "mill.pdf"), 2)
    assert "mill.pdf, page 2" in str(reply)
    assert answerer.ask("When was the mill built?", MILL).page_number is None

    (tmp_path / "q.csv").write_text("id,question,document\n1,When was it built?,mill.pdf\n")
    command("predict", input=tmp_path / "q.csv", output_dir=tmp_path / "out", **public)
    header, row = (tmp_path / "out/answers.csv").read_text().splitlines()
    assert header.endswith(",page_number") and row.endswith(",2")


def test_a_question_that_the_model_cannot_read_says_so(public, capsys):
    never = [*public["gin_param"], "Thresholds.long=6.9", "Thresholds.short=6.9"]
    answerer = nq.Answerer(None, public["gin_file"], never)
    for question in ("Кто построил мельницу?", "风车是谁建造的"):
        assert "No answer: the model cannot read the script" in str(answerer.ask(question, MILL))
        assert "cannot read the script" in capsys.readouterr().err
    for question in ("Who built the mill?", "Who built the café?", "Who built the mill in Омск?"):
        assert answerer.ask(question, MILL).reason is None


@pytest.mark.slow
def test_the_small_reader_gives_whole_current_figures_and_lists():
    accounts = (
        "<table><tr><td><td colspan=6>Year to June<tr><td>In thousands<td colspan=3>2021"
        "<td colspan=3>2020<tr><td>Repairs<td><td>3,120<td><td><td>2,975<td>"
        "<tr><td>Net result<td>$<td>41<td><td>$<td>(17<td>)</table>"
    )
    fee = "<p>The yearly fee for a stall is <del>90</del> 75 pounds."
    answerer = nq.Answerer(gin_files=["recipes/zero_shot_small.gin"])
    for html, question, answer in (
        (accounts, "What was spent on repairs in 2020?", "2,975"),
        (accounts, "What was the net result in 2020?", "$(17)"),
        (accounts, "What was the net result in 2015?", None),
        (fee, "What is the yearly fee for a stall?", "75 pounds"),
    ):
        assert answerer.ask(question, from_html(html)).short_answer == answer
    kit = from_html("<p>Each carter must bring:<ul><li>a rope<li>two lamps</ul>")
    assert answerer.ask("What must each carter bring?", kit).long_answer == "a rope\ntwo lamps"

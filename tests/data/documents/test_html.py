# ruff: noqa: RUF001
"""What of a web page is read, and how it is spelled."""

import pytest

from nq.data.documents import limits
from nq.data.documents.saved_page import from_html
from nq.system.errors import NqError

POWER = "<mi>E</mi><mo>=</mo><mi>m</mi>\n<msup><mi>c</mi><mn>2</mn></msup>"
TEX = "<annotation encoding='application/x-tex'>E=mc^{2}</annotation>"
MATH = f"<math alttext='E=mc^{{2}}'><semantics><mrow>{POWER}</mrow>{TEX}</semantics></math>"
SENTENCES = {
    "10<sup>6</sup> l, 40 m<sup>2</sup>, 10<sup>−3</sup> s": "10⁶ l, 40 m², 10⁻³ s",
    "H<sub>2</sub>O, the 3<sup>rd</sup>, Acme<sup>TM</sup>": "H2O, the 3rd, AcmeTM",
    "2<sup>n</sup>, e<sup>x+1</sup>, 2<sup>2<sup>k</sup></sup>": "2^n, e^(x+1), 2^(2^k)",
    "101<sub>2</sub>, P<sub>max</sub>, 1<sup>1</sup>/<sub>2</sub>": "101₂, P_max, 1¹/₂",
    "Call <a class='reference internal' href='#go'><code>go()</code></a> once.": "Call go() once.",
    "It<sup class=reference><a href='#n1'>[1]</a></sup> is<sup>[who?]</sup>.": "It is.",
    "Old<a href='#f'><sup>1</sup></a> oak<a role=doc-noteref href='#f'>2</a>": "Old oak",
    "x<sup><a href='#size'>size</a></sup>": "x^size",
    "Usage<a class=anchor href='#usage'>¶</a>": "Usage",
    "The <mill-name>Far <x>M</x>ill</mill-name> is old.": "The Far Mill is old.",
    "<my-tag>one</my-tag><my-tag>two</my-tag>": "one two",
    "<ruby>東<rp>(</rp><rt>とう</rt><rp>)</rp></ruby>京": "東京",
    f"So {MATH} holds.": "So E=mc² holds.",
    f"So <span class=mwe-math-element><span style='display: none;'>{MATH}</span>"
    "<img alt='E=mc^{2}'></span>.": "So E=mc².",
    f"So <span class=katex><span>{MATH}</span><span aria-hidden=true>E=mc2</span></span>.": (
        "So E=mc²."
    ),
    r"So <img class=tex alt='{\displaystyle a+b}'>.": "So a+b.",
    "So <span class=MathJax>ab</span><script type='math/tex'>a+b</script> holds.": "So a+b holds.",
    "<math><mfrac><mrow><mi>a</mi><mo>+</mo><mn>1</mn></mrow><msqrt><mi>b</mi></msqrt></mfrac>"
    "</math>": "(a+1)/(√b)",
    f"So <mjx-container class=MathJax><mjx-math></mjx-math>{MATH}</mjx-container>.": "So E=mc².",
    "<math><mn>2</mn><mfrac><mn>1</mn><mn>2</mn></mfrac><mo>+</mo><mn>2</mn>"
    "<mroot><mn>8</mn><mn>3</mn></mroot></math>": "2 1/2+2³√8",
    "log<sub>10</sub>100, 300<a href='#fn2'>2</a>": "log10 100, 300 2",
    "10<span style='vertical-align:super'>6</span>": "10⁶",
    "<style>.a{color:red}.b{vertical-align: super}</style>10<span class='a b'>6</span>": "10⁶",
    "It was <del>10</del><ins>20</ins>.": "It was ~~10~~ 20.",
    "Click<button>Save</button><button class=copy>Copy</button> now.": "Click Save now.",
    "<label>Linux</label><label>Mac</label>n<span class=classifier>int</span>": "Linux Mac n: int",
    "<span class=linenos>1</span>80 <a href='#caret'>^</a> 2": "80 ^ 2",
    "A<img alt='a photo'>wheel<span style='DISPLAY:none'> 0001</span>": "A wheel",
    "<span style='text-decoration:underline line-through'>9</span>8 sacks": "~~9~~ 8 sacks",
    "<style>span.c2{text-decoration: line-through}</style>in <span class='c1 c2'>May</span>June": (
        "in ~~May~~ June"
    ),
    "<del><s>$5</s> or <b>$6</b></del>$4<del> </del>": "~~$5 or $6~~ $4",
    "$12<sup>50</sup>, £3.<sup>99</sup>, $7<sup>.00</sup>": "$12.50, £3.99, $7.00",
    "<span class=Price>6<sup>10</sup> €</span>, $2<span class=cents>05</span>": "6.10 €, $2.05",
    "2<sup>32</sup> and $10<sup>12</sup>": "2³² and $10¹²",
    "<span class=sr-only>$3.20</span><span aria-hidden=true>$3<b>20</b></span>.": "$3.20.",
    "<b aria-hidden=true>3<sup>20</sup></b> <b class=visually-hidden>3.20</b>": "3.20",
    "<span class=sr-only>Cost</span><span aria-hidden=true>3</span>": "Cost 3",
    "<span class=badge>7</span><span class=badge>14</span> <a rel=tag>rye</a><a rel=tag>oat</a>": (
        "7 14 rye oat"
    ),
    "<style>.v{display:inline-block;margin:2px}</style><i class=v>ash</i><i class=v>elm</i>": (
        "ash elm"
    ),
    "<style>.v{display:inline-block}</style><i class=v>a</i><i class=v>sh</i>": "ash",
    "<input type=radio checked>Rye <input type=radio>Oat": "(yes) Rye (no) Oat",
    "<input type=checkbox class=menu-toggle>Rye": "Rye",
    "On <time datetime='1999-03-02'/> or <time datetime=2000>later</time>": (
        "On 1999-03-02 or later"
    ),
    "See <ac:link><ri:page ri:content-title='Far Mill' /></ac:link>.": "See Far Mill.",
}


def read(html):
    return str(from_html(html))


@pytest.mark.parametrize("frame", ["<p>{}</p>", "<div>{}</div>"])
@pytest.mark.parametrize("html", SENTENCES)
def test_a_sentence_is_read_whole_and_as_it_is_shown(html, frame):
    assert read(frame.format(html)) == SENTENCES[html]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("हिन्दी भाषा है।", "हिन्दी भाषा है ।"),
        ("বাংলা ভাষা", "বাংলা ভাষা"),
        ("می\u200cخواهم", "می\u200cخواهم"),
        ("東京タワーは1958年に完\n成", "東 京 タワー は 1958 年 に 完 成"),
        ("北京是首都。", "北 京 是 首 都 。"),
        ("ที่นี่", "ที่ นี่"),
        ("Zoë's 1,200.5 m²", "Zoë 's 1,200.5 m²"),
    ],
)
def test_words_in_each_script(text, words):
    document = from_html(f"<p>{text}")
    assert " ".join(document.words[1:-1]) == words
    assert str(document) == text.replace("\n", "")


def test_a_question_is_split_as_its_page_is():
    assert from_html("<p>a").example("東京タワーは？").question == "東 京 タワー は"


def test_a_cell_stands_in_each_row_that_it_spans():
    html = """<table><caption>Winners</caption><thead><tr><th rowspan=9>Year<th>Class<th>Mill<tbody>
    <tr><td rowspan=2>1901<td>Rye<td rowspan="3;">Far <tr><td>Spelt <tr hidden><td>x <tr><td>1902
    <tr><td colspan=2 rowspan=0>None<td>Low <tr><td>High</table>"""
    assert read(html).splitlines() == [
        "Winners",
        "Year | Class | Mill",
        "1901 | Rye | Far",
        "1901 | Spelt | Far",
        "1902 | | Far",
        "None | | Low",
        "None | | High",
    ]
    assert from_html(html).words.count('<Td_colspan="2">') == 2


def test_a_word_processors_table_keeps_its_rows():
    html = "<table><tr><td><p>Mill<td><p>Birds<tr><td><p>Far<p>&nbsp;<td><ul><li>owl<li>wren"
    assert read(html) == "Mill | Birds\nFar | owl; wren"


@pytest.mark.parametrize(
    "html",
    [
        "<section hidden=until-found>Kept</section>",
        "<section class=collapsible-block hidden>Kept</section>",
        "<details>Kept</details>",
        "<div role=tabpanel hidden>Kept</div>",
        "<a href='#more'></a><div id=more style='display:none'>Kept</div>",
        "<table class=mw-collapsible><tr style='display:none'><th>Kept</table>",
        "<div style='display:none'><main>Kept</main></div>",
        "<main><aside>Kept</aside></main><aside>No</aside><footer>No</footer>",
        "<blockquote><footer>Kept</footer></blockquote>",
        "<figure><figcaption>Kept</figcaption></figure>",
        "<div role=note class='toc metadata thumb reference references noprint'>Kept</div>",
        "<table><tr><th><button>Kept</button></table><button type=submit>No</button>",
        "<div class=faq-answer style='display:none'>Kept</div>",
        "<aside>Kept</aside><article></article>",
        "<main></main><footer class=footnotes>Kept</footer>",
        "<head><title/><script src='a.js'/></head>Kept",
        "<select>" + "<option>No" * 2001 + "</select>Kept",
        "<noscript><p>Kept</p></noscript>",
        "<noscript><div class=plain></noscript><p>Kept</p><noscript></div></noscript>",
        "<noscript><h2>Sorry!</h2> Please enable\nJavaScript.</noscript>Kept",
        "<noscript><img src=pixel></noscript><noscript><iframe>No</iframe></noscript>Kept",
        "<x-a><template shadowrootmode=open><template>No</template><p>Kept</template></x-a>",
        "<x-a><template shadowrootmode=open><slot>No</slot></template><b>Kept</b></x-a>",
        "<p hidden>No<p style='visibility: hidden'>No<p>Kept<dialog>No</dialog><nav>No</nav>",
    ],
    ids=lambda html: html[:40],
)
def test_what_a_reader_can_see_or_open_is_kept(html):
    assert read(html) == "Kept"


ARTICLE = """<div class=mw-parser-output><div class=hatnote>See also</div>
<table class=infobox><tr><th>Born<td>1850<span class=noprint> (age 9)</span></table>
<h2>Life<span class=mw-editsection>[edit]</span></h2><p>A mill.
<ol class=references><li>A book</ol><div class=navbox><ul><li>Other mills</ul></div></div>"""
LANGUAGES = "<ul><li class=interlanguage-link><a href=/de>Deutsch</a></ul>"


@pytest.mark.parametrize(
    "skin",
    [
        f"<main><header><h1>Mill</h1><div class=mw-portlet>{LANGUAGES}</div></header>{ARTICLE}",
        f"<p>Log in<h1 id=firstHeading>Mill</h1><div id=mw-content-text>{ARTICLE}</div><p>Tools",
        "<div class=pre-content><h1 id=section_0>Mill</h1><ul><li>Watch</ul></div>"
        f"<div id=mw-content-text>{ARTICLE}</div><div class=post-content>Related</div>",
    ],
    ids=["no ids", "desktop", "mobile"],
)
def test_mediawikis_own_furniture_is_left_out(skin):
    assert read(skin) == "# Mill\n\nBorn | 1850 (age 9)\n\n# Life\n\nA mill."


def test_two_line_breaks_separate_paragraphs():
    html = "One<br>line<br>\n<br>Two<p>Three<br><br>Four</p><ul><li>a<br><br>b</ul>"
    assert read(html) == "One line\n\nTwo\n\nThree\n\nFour\n\na b"
    assert len(from_html("<pre>" + "Some words of a letter.\n\n" * 100).candidates) == 100


def test_a_link_does_not_keep_a_long_text_whole_but_code_stays_whole():
    text = "Some <a href=b>words</a> of a letter.\n\n" * 100
    assert read(f"<pre>{text}</pre>") == "\n\n".join(["Some words of a letter."] * 100)
    assert len(from_html(f"<pre><code>{text}</code></pre>").candidates) == 1
    assert len(from_html(f"<div class=highlight><pre>{text}</pre></div>").candidates) == 1


@pytest.mark.parametrize(
    "html",
    [
        "<pre><span class=ln>1</span>sails = 4\n<span class=ln>2</span>9</pre>",
        "<pre class=linenos><span class=linenos> 9</span>sails = 4\n9</pre>",
        "<pre><span style='user-select:none'>1</span>sails = 4\n9</pre>",
        "<table><tr><td><pre>1\n2</pre><td><pre>sails = 4\n9</pre></table>",
        "<table><tr><td class=blob-num>1<td>sails = 4<tr><td class=blob-num>2<td>9</table>",
    ],
)
def test_a_listing_has_no_line_numbers(html):
    assert [word for word in from_html(html).words if "P>" not in word] == ["sails", "=", "4", "9"]


def test_each_struck_block_has_its_own_marks():
    html = """<del><p>Rye</p><p>Oat</p></del><table><tr><th>Mill<th>Toll
    <tr style="text-decoration:line-through"><td>Far<td>3<tr><td>Low<td class=line-through>5"""
    assert read(html) == "~~Rye~~\n\n~~Oat~~\n\nMill | Toll\n~~Far~~ | ~~3~~\nLow | ~~5~~"


@pytest.mark.parametrize("frame", ["<p>{}</p>", "{}", "<ul><li>{}</ul>"])
def test_a_note_in_the_margin_follows_its_passage(frame):
    note = "<span class=sidenote><span class=sidenote-number>3</span>Or so.</span>"
    html = frame.format(f"Built in 1850<label class=margin-toggle>⊕</label>{note} of oak.")
    assert read(html + "<p>Next.") == "Built in 1850 of oak.\n\nOr so.\n\nNext."


def test_confluences_storage_format():
    html = """<ac:structured-macro ac:name="code"><ac:parameter ac:name="language">sh</ac:parameter>
    <ac:plain-text-body><![CDATA[grind <rye> && a[b[1]]]]><![CDATA[>2]]></ac:plain-text-body>
    </ac:structured-macro><ac:task-list><ac:task><ac:task-id>7</ac:task-id>
    <ac:task-status>complete</ac:task-status><ac:task-body>Sweep</ac:task-body></ac:task>"""
    assert read(html) == "grind <rye> && a[b[1]]>2\n\n(yes) Sweep"


def test_a_noscript_about_other_things_is_no_notice():
    text = "A subscription is required for the transcript."
    assert read(f"<noscript>{text}</noscript>") == text


@pytest.mark.parametrize(
    "unit", ["<div>", "<b>", "<span><div></span>", "<table><tr><td>", "<div/>", "<p><b id={}>"]
)
def test_deep_nesting_is_refused_before_it_is_parsed(unit, monkeypatch):
    monkeypatch.setattr("nq.data.documents.html.LexborHTMLParser", None)
    with pytest.raises(NqError, match="levels of nested tags or more, which is over the limit"):
        from_html("".join(map(unit.format, range(limits.HTML_NESTING + 1))))


@pytest.mark.parametrize(
    "html",
    [
        "<div>" * 1990 + "a" + "<br>" * 99,
        "<p><font size=2>a" * 5000,
        "<ul>" + "<li><a name=x>a" * 5000,
        "<table>" + "<tr><td><b>a<td>b" * 5000,
        "<svg>" + "<path/>" * 5000 + "</svg>a",
        "<script>" + "<div>" * 5000 + "</script><!--" + "<div>" * 5000 + "-->a",
        "<div><b><i>a</b></i></div>" * 5000,
    ],
    ids=lambda html: html[:20],
)
def test_end_tags_that_are_left_out_are_no_deep_nesting(html):
    assert "a" in from_html(html).words


def test_cells_that_span_rows_cannot_multiply_without_end(monkeypatch):
    monkeypatch.setattr(limits, "HTML_TAGS", 10_000)
    html = "a"
    for _ in range(6):
        html = f"<table><tr><th rowspan=0>{html}{'<tr>' * 9}</table>"
    with pytest.raises(NqError, match="elements or more"):
        from_html(html)

import pytest

from nq.data.documents.saved_page import from_markdown, read_page

TABLE = "| Day | Opens |\n|---|---|\n| Monday | 9:30 |"


def indented(text):
    return "\n".join(f"    {line}" for line in text.split("\n"))


@pytest.mark.parametrize(
    "block",
    [
        '!!! note "Winter"\n\n' + indented(f"It is **cold**.\n\n{TABLE}"),
        '???+ info inline "Winter"\n' + indented(f"It is **cold**.\n\n{TABLE}"),
        '=== "Winter"\n\n' + indented(f"It is **cold**.\n\n{TABLE}"),
        f":::note Winter\nIt is **cold**.\n\n{TABLE}\n:::",
        f":::tip[Winter]\n\nIt is **cold**.\n\n{TABLE}\n\n:::",
        f'{{{{% tab name="Winter" %}}}}\nIt is **cold**.\n\n{TABLE}\n{{{{% /tab %}}}}',
    ],
    ids=["note", "folded", "tab", "colons", "brackets", "shortcode"],
)
def test_a_note_or_a_tab_holds_markdown_and_its_label_ends_with_it(block):
    assert str(from_markdown(f"## Hours\n\n{block}\n\nDogs are welcome.")) == (
        "# Hours\n\n# Winter\n\nIt is cold.\n\nDay | Opens\nMonday | 9:30"
        "\n\n# Hours\n\nDogs are welcome."
    )


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("!!! warning\n    Hot.\n\n    Very.", "Hot.\n\nVery."),
        ("!!! Do not open it.", "Do not open it."),
        ('A\n{{< term text="peel" >}}\nlifts it.', "A peel lifts it."),
        ('- Bake\n\n    === "Gas"\n\n        Mark *four*.', "Bake\nGas\nMark four."),
        ("Oven\n===\n\nHot!!! Really.", "# Oven\n\nHot!!! Really."),
        ("```\n!!! note\n{{< tab >}}\n```", "!!! note {{< tab >}}"),
        ('See [the oven]({{< ref "oven" >}}) or `{{< ref >}}`.', "See the oven or {{< ref >}}."),
        ('A {{< term text="peel" >}} lifts it.', "A peel lifts it."),
        ("Write {% if hot %} there.", "Write {% if hot %} there."),
        ("---\na: b\n---\n{% highlight sh %}\n# bake\nrun\n{% endhighlight %}", "# bake run"),
        ("---\n\nAn oven.\n\n---\nHot.", "An oven.\n\nHot."),
    ],
)
def test_a_generators_markup_is_told_from_text(markdown, expected):
    assert str(from_markdown(markdown)) == expected


@pytest.mark.parametrize(
    "front",
    [
        "---\ntitle: Rye bread\ndraft: no\n---\n",
        "--- \ntitle: 'Rye bread' \n---\t\n",
        "\n---\n# made by a tool\ntitle: >-\n  Rye bread\n...\n",
        '+++\ndate = 2020-01-02\ntitle = "Rye bread"\n[menu]\nweight = 3\n+++\n',
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_front_matter_leaves_only_its_title(front, line_end):
    markdown = f"{front}Bake it.".replace("\n", line_end)
    assert str(from_markdown(markdown)) == "# Rye bread\n\nBake it."


MDX = """---
title: Ovens
---
import Tabs from '@theme/Tabs';
import {
  Badge,
} from './badge';

{/* to be checked */}
We import flour from <Badge onClick={() => show({a: 1})}>Fife</Badge>, as a `List<Sack>`.

<Tabs
  values={[{value: 'wood'}]}>
  <TabItem value="wood" label="Wood">
    It holds **twelve** loaves.

    | Day | Opens |
    |---|---|
    | Monday | 9:30 |
  </TabItem>
</Tabs>
"""


@pytest.mark.parametrize("name", ["ovens.mdx", "ovens.md"])
def test_mdx_leaves_its_text(name, tmp_path):
    (tmp_path / name).write_text(MDX)
    assert str(read_page(str(tmp_path / name))) == (
        "# Ovens\n\nWe import flour from Fife, as a List<Sack>.\n\n# Wood"
        "\n\nIt holds twelve loaves.\n\nDay | Opens\nMonday | 9:30"
    )

"""Which HTML elements are blocks, and a few questions about any element."""

from collections.abc import Iterable, Iterator

from selectolax.lexbor import LexborNode

_BLOCKS = """
    address article aside blockquote body caption center dd details dialog dir div dl dt fieldset
    figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend li listing main menu nav
    ol p plaintext pre search section summary table tbody td textarea tfoot th thead tr ul xmp
"""
BLOCKS = frozenset(_BLOCKS.split())  # As in a browser, any other element is inline.


def attribute(node: LexborNode, name: str) -> str:
    return node.attributes.get(name) or ""


def children(node: LexborNode) -> Iterator[LexborNode]:
    """Elements and text."""
    return node.iter(include_text=True)


def child_elements(node: LexborNode) -> list[LexborNode]:
    return [child for child in node.iter() if child.tag != "-comment"]


def around(nodes: Iterable[LexborNode]) -> set[int]:
    """The `mem_id` of each element that holds one of the nodes. None is visited twice."""
    found: set[int] = set()
    for node in nodes:
        parent = node.parent
        while parent is not None and parent.mem_id not in found:
            found.add(parent.mem_id)
            parent = parent.parent
    return found

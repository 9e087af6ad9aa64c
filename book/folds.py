"""A Sphinx extension that folds what follows a Predict, up to the end of its section."""

from itertools import takewhile

from docutils import nodes
from sphinx.application import Sphinx

_OPENING = '<details class="answer"><summary>I have made my prediction: show the answer</summary>'


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", _fold_answers)


def _fold_answers(app: Sphinx, page: nodes.document, name: str) -> None:
    """A second Predict builds on the first one's answer, so its fold is inside the first."""
    if app.builder.name != "html" or not name.startswith("notebooks/"):
        return
    for question in list(page.findall(_is_a_question)):
        section = question.parent
        later = section.children[section.index(question) :]
        rest = list(takewhile(lambda node: not isinstance(node, nodes.section), later))
        if first := next(filter(_is_a_cell, rest), None):
            section.insert(section.index(rest[-1]) + 1, nodes.raw("", "</details>", format="html"))
            section.insert(section.index(first), nodes.raw("", _OPENING, format="html"))


def _is_a_question(node: nodes.Node) -> bool:
    return isinstance(node, nodes.paragraph) and node.astext().startswith("Predict.")


def _is_a_cell(node: nodes.Node) -> bool:
    return isinstance(node, nodes.container) and "cell" in node["classes"]

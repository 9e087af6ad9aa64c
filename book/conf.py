"""Sphinx's settings for the book and the slides. Nothing here or in a page uses the network."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # for the last two extensions

project = html_title = "vLLM Tuning Lab"
extensions = ["myst_nb", "sphinx_revealjs", "folds", "search_entries"]
myst_heading_anchors = 3

nb_execution_mode = "off"  # the saved outputs, which `make test` holds against a fresh run
nb_ipywidgets_js: dict[str, str] = {}
nb_mime_priority_overrides = [("html", "application/vnd.jupyter.widget-view+json", None)]
nb_merge_streams = True

html_theme = "furo"
html_show_copyright = html_copy_source = html_use_index = False
html_static_path = revealjs_static_path = ["static"]
html_css_files = ["book.css"]
html_js_files = [("js/book.js", {"type": "module"})]

revealjs_style_theme = "white"
revealjs_css_files = ["slides.css"]
revealjs_script_conf = {
    "hash": True,
    "width": 1280,
    "height": 720,
    "slideNumber": "c/t",
    "navigationMode": "linear",  # the right arrow would otherwise skip a whole lesson
    "controls": False,
}
revealjs_script_plugins = [{"name": "RevealNotes", "src": "revealjs/plugin/notes/notes.js"}]

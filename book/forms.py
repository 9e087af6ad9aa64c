"""The pages in book/pages, with their lists filled in from the package."""

from collections.abc import Mapping
from html import escape
from pathlib import Path
from string import Template

from tunelab.missions.mission_files import read_mission, shipped
from tunelab.specs.gpus import DEFAULT_GPU, built_in_gpus
from tunelab.specs.models import built_in
from tunelab.specs.server import ROUTERS

FORMS = ("predict", "play")
_DEFAULT_MODEL = "llama-3.1-8b"


def write_forms(folder: Path) -> None:
    missions = map(read_mission, shipped())
    lists = {
        "models": _options({name: name for name in sorted(built_in())}, _DEFAULT_MODEL),
        "gpus": _options({key: gpu.name for key, gpu in built_in_gpus().items()}, DEFAULT_GPU),
        "missions": _options({each.name: f"{each.title} ({each.level})" for each in missions}),
        "routers": _options({name: name for name in ROUTERS}),
    }
    for name in FORMS:
        template = (Path(__file__).with_name("pages") / f"{name}.md").read_text(encoding="utf-8")
        (folder / f"{name}.md").write_text(Template(template).substitute(lists), encoding="utf-8")


def _options(labels: Mapping[str, str], chosen: str | None = None) -> str:
    return "".join(
        f'<option value="{escape(value)}"{" selected" if value == chosen else ""}>'
        f"{escape(label)}</option>"
        for value, label in labels.items()
    )

"""The list of causes, which `diagnose` and the cheat sheet share."""

import json
import re
import subprocess
import sys

import pytest

from tunelab.course.lessons import find_lessons
from tunelab.observe.causes import CAUSES, CHEAT_SHEET, cheat_sheet
from tunelab.paths import COURSE
from tunelab.releases.release import Release
from tunelab.releases.table import ROWS

FOUND = [cause for cause in CAUSES.values() if cause.bottleneck]


def test_the_cheat_sheet_is_up_to_date():
    assert CHEAT_SHEET.read_text("utf-8") == cheat_sheet(), "python -m tunelab.observe.causes"


def test_every_cause_has_its_lessons():
    for cause in CAUSES.values():
        assert all((COURSE / f"notebooks/{name}.ipynb").is_file() for name in cause.lessons)


def text_of(page):
    """Of a lesson: its prose, its code and what that prints."""
    if not page.isdigit():
        return (COURSE / f"docs/{page}.md").read_text("utf-8")
    return "\n".join(
        "".join(part)
        for cell in json.loads(find_lessons([page])[0].read_bytes())["cells"]
        for part in [cell["source"], *(each.get("text", "") for each in cell.get("outputs", ()))]
    )


def shown_in(section):
    page, _, heading = section.partition(" ")
    found = re.search(rf"(?ms)^##+ {re.escape(heading)}$.*?(?=^##+ )", text_of(page))
    assert found, f"{page} has no section called {heading!r}. Mend `sections` in data/causes.toml."
    return found[0]


@pytest.mark.parametrize("cause", CAUSES.values(), ids=CAUSES)
def test_a_rows_sections_show_a_sign_or_a_flag_that_it_names(cause):
    def plain(text):
        return re.sub(r"[-_ ]+", " ", text.lower()).strip()

    row = " ".join([cause.signs, *(remedy.text for remedy in cause.remedies)])
    named = re.findall(r"`([^`]+)`", row)
    if cause.name in ("slow_steps", "bandwidth"):  # their sign is a sum, and has no name in vLLM
        named = ["bandwidth"]
    shown = plain(" ".join(map(shown_in, cause.sections)))
    assert any(plain(name) in shown for name in named), named


@pytest.mark.parametrize("cause", FOUND, ids=lambda cause: cause.name)
def test_every_release_gets_a_remedy_and_only_in_its_own_flags(cause):
    for release in map(Release, ROWS):
        assert cause.remedies_for(release, set())
        assert not release.lacking(re.findall(r"--[a-z-]+", cause.advice(release, set())))


def test_the_advice_on_memory_turns_round_in_0_34():
    cache, given = CAUSES["kv_cache"], {"gpu_memory_utilization"}
    assert "Raise --gpu-memory-utilization" in cache.advice(Release("0.33.0"), given)
    assert "Leave out --gpu-memory-utilization" in cache.advice(Release("0.34.0"), given)
    assert "utilization" not in cache.advice(Release("0.34.0"), set())


def test_the_queries_name_metrics_that_0_36_0_has(samples):
    page = (samples / "vllm_metrics_0.36.0.txt").read_text()
    for cause in FOUND:
        assert all(f"\n{name}{{" in page for name in re.findall(r"vllm:\w+", cause.promql))


def test_the_list_loads_without_numpy():
    code = "import sys, tunelab.observe.causes; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

"""The book as a learner sees it, in headless Chromium, on loopback."""

import functools
import http.server
import json
import os
import re
import shlex
import subprocess
import sys
import threading
from urllib.parse import unquote_plus, urldefrag

import nbformat
import pytest
from playwright.sync_api import expect

import test_browser
from helpers import tunelab
from tunelab.course.lessons import find_lessons
from tunelab.missions.mission_files import read_mission
from tunelab.paths import COURSE

pytestmark = [pytest.mark.delivery, pytest.mark.xdist_group("book")]  # one build of the site
page = test_browser.page

LESSON = "notebooks/04_the_kv_cache"
KEY = "opensesame123"
PASTED = (
    f"HF_TOKEN={KEY} vllm serve meta-llama/Llama-3.1-8B-Instruct --api-key {KEY} \\\n"
    "  --max-num-seqs 24 --chat-template '<img src=x onerror=alert(1)>'"
)


def unfold(page):
    page.eval_on_selector_all("details.answer", "all => all.forEach(e => e.open = true)")


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def rows_of(table):
    return [row.locator("td").all_text_contents() for row in table.locator("tbody tr").all()]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """BUILT_SITE may name a folder that `make site` has filled, to save the minutes."""
    folder = os.environ.get("BUILT_SITE")
    if not folder:
        folder = tmp_path_factory.mktemp("site")
        subprocess.run([sys.executable, COURSE / "book/build.py", folder], check=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_no_link_or_picture_of_the_site_is_broken(page, site):
    failed, links, anchors, queue = [], set(), {}, {site + "index.html"}
    page.on("response", lambda r: r.ok or r.url.endswith("favicon.ico") or failed.append(r.url))
    loaded = "all => Promise.all(all.map(e => e.decode().then(() => [e.naturalWidth, e.alt])))"
    while queue:
        page.goto(url := queue.pop())
        ids = page.eval_on_selector_all("[id]", "all => all.map(e => e.id)")
        anchors[url] = {"", "/", *ids}  # "/" is the first slide
        found = page.eval_on_selector_all("a[href]", "all => all.map(e => e.href)")
        links |= {urldefrag(link) for link in found if link.startswith(site)}
        queue = {link for link, _ in links if link.endswith(".html")} - set(anchors)
        pictures = page.eval_on_selector_all("img", loaded)
        assert all(width and len(alt.split()) > 5 for width, alt in pictures), url
    assert {f"{site}notebooks/{lesson.stem}.html" for lesson in find_lessons()} < set(anchors)
    for url, anchor in links:
        assert anchor in anchors[url] if url in anchors else page.request.get(url).ok, (url, anchor)
    assert failed == [] and page.outside == []


def test_the_site_is_searchable(page, site):
    page.goto(site)
    page.get_by_placeholder("Search").fill("preemption")
    page.keyboard.press("Enter")
    for title in ("04 The KV cache", "Glossary"):
        expect(
            page.locator("#search-results").get_by_role("link", name=title).first
        ).to_be_visible()


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_the_cheat_sheet_prints_on_one_sheet(page, site, paper):
    page.goto(site + "docs/cheat-sheet.html")
    page.emulate_media(media="print")
    assert page.get_by_text("Skip to content").is_hidden()  # it would cover the last formula
    pdf = page.pdf(format=paper, margin=dict.fromkeys(("top", "right", "bottom", "left"), "1cm"))
    assert len(re.findall(rb"/Type /Page\b", pdf)) == 1


def test_a_lessons_tables_show_their_last_column_without_scrolling(page, site):
    too_wide = "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText)"
    tables = 0
    for lesson in find_lessons():
        page.goto(f"{site}notebooks/{lesson.stem}.html")
        unfold(page)
        tables += page.locator(".cell_output .text_html table").count()
        assert page.eval_on_selector_all(".cell_output .text_html", too_wide) == [], lesson.stem
    assert tables > len(find_lessons())


def test_the_sidebar_leads_to_the_slides(page, site):
    page.goto(site)
    page.locator(".sidebar-tree").get_by_role("link", name="Slides").click()
    page.get_by_role("link", name="90 minutes").click()
    expect(page.locator(".reveal.ready")).to_be_visible()


def test_every_what_if_shows_the_figure_of_its_sliders(page, site):
    lessons = [each for each in find_lessons() if "what_if(" in each.read_text(encoding="utf-8")]
    assert lessons
    for lesson in lessons:
        page.goto(f"{site}notebooks/{lesson.stem}.html")
        unfold(page)
        expect(page.get_by_text("appear when you run this cell")).to_have_count(0)
        cell = page.locator(".cell", has=page.locator(".slider")).first
        pictures = set()
        for key in ("End", "Home"):
            for slider in cell.get_by_role("slider").all():
                slider.press(key)
                names = cell.locator(".slider span").all_text_contents()
                values = cell.locator(".slider output").all_text_contents()
                for picture in cell.locator(".figure img").all():
                    settings = ", ".join(map("=".join, zip(names, values, strict=True)))
                    assert picture.get_attribute("alt").startswith(f"{settings}."), lesson.stem
                    pictures.add(page.request.get(picture.get_attribute("src")).body())
                assert cell.locator(".figure img, .figure .failure").count() == 1
        assert len(pictures) > 2, lesson.stem
    assert page.outside == []


def test_an_exercise_is_failed_hinted_stopped_and_passed(page, site):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(site + "notebooks/00_start_here.html")
    cell = page.locator(".tag_exercise").first
    editor, printed = cell.get_by_role("textbox"), cell.locator(".printed")
    expect(editor).to_have_value(re.compile("def tpot_of"))
    assert not any("worker" in url or "pyodide" in url for url in fetched)

    def run(body):
        editor.fill(f"def tpot_of(t):\n    {body}\n\ncheck(tpot_of)")
        press(cell, "Run and check")

    run("return t[-1] / len(t)")
    expect(printed).to_contain_text("Not yet: tpot_of([100, 120, 140, 160]) gave 40.0")
    press(cell, "Hint")
    expect(printed).to_contain_text("Hint: Only the gaps")
    run("return (")
    expect(printed).to_contain_text("SyntaxError")
    run("import pandas")
    expect(printed.get_by_role("link")).to_have_attribute("href", "00_start_here.ipynb")
    run("while True: print('<b>again</b>')")
    expect(printed).to_contain_text(re.compile("<b>again</b>.*Stopped after", re.S))
    run("while True: pass")
    press(cell, "Stop")
    expect(cell.get_by_role("status")).to_have_text("Stopped.")
    run("return (t[-1] - t[0]) / (len(t) - 1) if t[1:] else None")
    expect(printed).to_have_text("Correct on all 3 cases.")
    page.reload()
    expect(editor).to_have_value(re.compile("else None"))
    assert page.outside == []


def test_every_exercise_has_an_editor_and_its_solution_passes_in_the_browser(page, site):
    solutions = []
    for lesson in find_lessons():
        cells = nbformat.read(lesson.parent / "solutions" / lesson.name, 4).cells
        checked = [c.source for c in cells if re.search(r"(?m)^(check|task\.mark)\(", c.source)]
        page.goto(f"{site}notebooks/{lesson.stem}.html")
        expect(page.locator(".tag_exercise textarea")).to_have_count(len(checked))
        solutions += checked
    cell = page.locator(".tag_exercise").first
    for solution in solutions:
        cell.get_by_role("textbox").fill(solution)
        press(cell, "Run and check")
        verdict = (
            "Download" if "a-rate-to-quote" in solution else r"Correct on all|Done \[simulated"
        )
        expect(cell.locator(".printed")).to_contain_text(re.compile(verdict))
    task = page.locator(".tag_exercise", has=page.locator("[aria-label$=frozen-replies]"))
    page.goto(f"{site}{LESSON}.html")
    press(task, "Run and check")
    expect(task.locator(".printed")).to_contain_text("Not yet [simulated")
    press(task, "Hint")
    expect(task.locator(".printed")).to_contain_text("Hint: ")


def test_a_pasted_command_gets_the_command_lines_figures_and_a_link_with_no_key(page, site):
    page.goto(site + "predict.html")
    page.get_by_label("Command").first.fill(PASTED)
    page.locator("[name=gpu]").select_option("h200")
    page.get_by_label("Peak load").fill("32")
    press(page, "Simulate")
    command = page.locator("pre.command")
    expect(command).to_contain_text("<img src=x")
    expect(page.locator("#results")).to_contain_text("[simulated: H200")
    assert page.locator("#results img").count() == 0 and page.locator("canvas").count() == 2
    link, points = page.url, rows_of(page.locator("#points"))
    assert KEY not in unquote_plus(link) + page.locator("#results").inner_html()

    printed = json.loads(tunelab(*shlex.split(command.text_content())[1:], "--json").stdout)
    keys = ["request_throughput", "output_throughput", "median_ttft_ms", "p95_ttft_ms"]
    keys += ["median_tpot_ms", "p95_tpot_ms", "p95_e2el_ms", "preemptions"]
    for shown, key in zip(points[-1][1:], keys, strict=True):
        half_a_digit = 0.51 / 10 ** len(shown.partition(".")[2])
        assert float(shown.replace(",", "")) == pytest.approx(printed[key], abs=half_a_digit), key
    h200 = next(row for row in rows_of(page.locator("#fits")) if row[0] == "H200")
    assert h200[3] == f"{printed['provenance']['settings']['kv_cache_tokens']:,}"

    page.goto("about:blank")
    page.goto(link)
    expect(command).to_be_visible()
    expect(page.get_by_label("Command").first).to_have_value(re.compile("--max-num-seqs 24"))
    assert rows_of(page.locator("#points")) == points

    page.get_by_label("Command").first.fill(f"vllm serve someone/unknown --api-key {KEY}")
    press(page, "Simulate")
    expect(page.get_by_role("status")).to_contain_text("only the models in its list")
    assert page.url == site + "predict.html" and page.locator("#points").count() == 0
    assert page.outside == []


def test_a_mission_is_played_to_its_end_across_a_reload(page, site):
    page.on("dialog", lambda dialog: dialog.accept())
    shown, answer = page.locator("#shown"), read_mission("homework-club").answer.command

    def open_it():
        page.goto(site + "play.html")
        page.locator("[name=name]").select_option("homework-club")
        press(page, "Open")

    open_it()
    for button, text in ((".log()", "SIMULATED"), (".metrics()", "vllm:"), (".hint()", "Hint 1")):
        press(page, button)
        expect(shown).to_contain_text(text)
        expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    press(page, ".try_out()")
    expect(page.locator(".failure")).to_contain_text("That cost no try.")
    page.locator("[name=command]").fill(answer)
    press(page, ".try_out()")
    expect(shown).to_contain_text("It meets the goal")
    open_it()
    expect(page.locator("#brief")).to_contain_text("Tries left: 3 of 4. Hints taken: 1")
    press(page, ".submit()")
    expect(page.locator("#brief")).to_contain_text("Submitted, and passed")
    press(page, ".debrief()")
    expect(shown).to_contain_text("good answer")
    assert page.outside == []


def test_an_answer_is_folded_until_asked_for_and_the_notebook_downloads(page, site):
    for lesson in find_lessons():
        page.goto(f"{site}notebooks/{lesson.stem}.html")
        questions = lesson.read_text(encoding="utf-8").count("**Predict.**")
        assert page.locator("details.answer:not([open]) > .cell:first-of-type").count() == questions
    page.goto(f"{site}{LESSON}.html")
    fold = page.locator("details.answer").first
    assert page.get_by_text("Predict.").first.is_visible()
    assert fold.locator(".cell_output").first.is_hidden()
    fold.locator("summary").first.click()
    assert fold.locator(".cell_output").first.is_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download this lesson").click()
    assert nbformat.read(download.value.path(), 4).cells[0].source.startswith("# 04 ")


def test_a_search_leads_with_a_flags_lesson_and_a_terms_definition(page, site):
    def first(count, query):
        page.goto(f"{site}search.html?q={query}")
        expect(page.get_by_text("Search finished")).to_be_visible()
        return set(page.locator("#search-results li > a").all_text_contents()[:count])

    for flag in ("max-num-batched-tokens", "max_num_batched_tokens", "--max-num-batched-tokens"):
        assert first(2, flag) == {"05 Chunked prefill", "Tuning cheat sheet"}
    assert first(2, "kv_cache_dtype") == {"04 The KV cache", "Tuning cheat sheet"}
    for term in ("TTFT", "tensor parallelism", "Chunked prefill", "goodput"):
        assert first(1, term) == {"Glossary"}
    page.locator("#search-results li > a").first.click()
    expect(page.locator("tr:target")).to_contain_text("Goodput")


@pytest.mark.parametrize("path", [LESSON, "docs/cheat-sheet", "index", "predict", "play"])
def test_no_page_is_wider_than_its_window(page, site, path):
    page.goto(f"{site}{path}.html")
    unfold(page)
    for width in (360, 768, 1008, 1024, 1072, 1100, 1199, 1280, 1313, 1400, 1457, 1600, 1920):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("width", [390, 1280, 1400])
def test_the_contents_button_opens_the_contents(page, site, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{site}{LESSON}.html")
    entry = page.locator(".toc-tree").get_by_role("link", name="Exercises")
    expect(entry).not_to_be_in_viewport()
    page.locator(".toc-overlay-icon:visible").click()
    expect(entry).to_be_in_viewport(ratio=0.9)


def test_a_table_that_a_phone_cuts_off_says_so(page, site):
    page.goto(site + "docs/cheat-sheet.html")
    expect(page.locator(".scroll-cue").first).to_be_hidden()
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator(".scroll-cue").first).to_be_visible()

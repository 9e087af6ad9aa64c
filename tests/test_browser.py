"""JupyterLab as a learner sees it, in headless Chromium, on loopback."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers import eventually, tunelab

pytestmark = [pytest.mark.delivery, pytest.mark.xdist_group("browser")]
expect.set_options(timeout=90_000)


@pytest.fixture
def page():
    """Its `outside` lists what a page tried to fetch from another host, which is never sent."""
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "Install Chromium, or give its path in CHROMIUM."
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.outside = []
        page.route(
            re.compile(r"^https?://(?!127\.0\.0\.1:)"),
            lambda route: (page.outside.append(route.request.url), route.abort()),
        )
        yield page
        browser.close()


@pytest.fixture
def course(tmp_path, monkeypatch):
    for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    tunelab("init", tmp_path / "course")
    return tmp_path / "course"


@contextmanager
def jupyter_in(course):
    """Yields a function that gives a file's address."""
    command = [sys.executable, "-m", "tunelab", "lab", "--no-browser", "--port", "18890"]
    with (log := course.parent / "log").open("w") as file:
        process = subprocess.Popen(command, cwd=course, stderr=file)
    pattern = r"(?s)(http://127\.0\.0\.1:\d+)\S*\?token=(\w{20,}).*Use Control-C"
    try:
        assert eventually(lambda: re.search(pattern, log.read_text()))
        base, token = re.search(pattern, log.read_text()).groups()
        yield lambda path: f"{base}/lab/tree/{path}?token={token}"
    finally:
        process.terminate()
        process.wait()


def run_all(page):
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_text("Run All Cells", exact=True).click()


def save(page, file):
    before = file.stat().st_mtime_ns
    page.keyboard.press("Control+s")
    assert eventually(lambda: file.exists() and file.stat().st_mtime_ns > before)


def test_a_slider_redraws_after_a_reload_and_asks_to_be_run_after_a_restart(page, course):
    lesson = "notebooks/04_the_kv_cache.ipynb"
    page.set_viewport_size({"width": 1400, "height": 12_000})  # Jupyter draws only what is in view
    cell = page.locator(".jp-CodeCell", has=page.locator(".widget-slider"))
    figure, notice = cell.locator("img:visible"), cell.get_by_text("Run this cell to use")
    with jupyter_in(course) as address:
        page.goto(address(lesson))
        run_all(page)
        expect(figure).to_have_attribute("alt", re.compile("max_num_seqs=31.*What the client saw"))
        expect(page.get_by_text("| Idle")).to_be_visible()
        assert page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count() == 0
        assert page.locator("strong", has_text="The line to trust").is_visible()  # under a mark
        for setting in ("max_num_seqs=40", "max_num_seqs=48"):  # before any move, and after one
            save(page, course / lesson)
            page.reload()
            before = figure.get_attribute("src")
            cell.locator(".noUi-handle").first.press("ArrowRight")
            expect(figure).to_have_attribute("alt", re.compile(setting))
            assert figure.get_attribute("src") != before and notice.is_hidden()
        save(page, course / lesson)
    with jupyter_in(course) as address:
        page.goto(address(lesson))
        expect(notice).to_be_visible()
        expect(figure).to_have_attribute("alt", re.compile("max_num_seqs=48"))
        assert page.get_by_text("model not found").count() == 0
    assert page.outside == []


def test_jupyterlab_opens_a_lessons_links_and_asks_nothing_of_the_internet(page, course):
    with jupyter_in(course) as address:
        page.goto(address("notebooks/00_start_here.ipynb"))
        expect(page.get_by_text("| Idle")).to_be_visible()
        page.get_by_text("print(doctor.report())").scroll_into_view_if_needed()
        assert page.get_by_text("Target recorded").is_hidden()  # it is not the reader's machine
        page.goto(address("notebooks/01_launch_v0_and_v1.ipynb"))
        page.get_by_role("link", name="The method").click()
        expect(page.get_by_role("heading", name="How ours were made")).to_be_visible()
        assert page.get_by_text("Jupyter news").count() == 0
    assert page.outside == []

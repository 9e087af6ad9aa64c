"""How long a reader of the book waits, in headless Chromium, with the site on loopback.

    make site && python benchmarks/book_speed.py

A what-if is timed from a slider's move until its new figure is decoded, at every stop of every
slider. It exits with 1 if one takes over a second.
"""

import argparse
import functools
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any

from playwright.sync_api import Page, sync_playwright

TARGET_S = 1
_MOVE = """async (slider, stop) => {
  const began = performance.now();
  slider.value = stop;
  slider.dispatchEvent(new Event("input"));
  await slider.closest(".cell").querySelector(".figure img")?.decode();
  return (performance.now() - began) / 1000;
}"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


def moves(page: Page) -> Iterator[float]:
    page.wait_for_selector(".slider", state="attached")
    page.eval_on_selector_all("details", "all => all.forEach(e => e.open = true)")
    for slider in page.locator(".slider input").all():
        for stop in range(int(slider.get_attribute("max") or 0) + 1):
            yield slider.evaluate(_MOVE, stop)


def wait_after(page: Page, button: str, result: str) -> float:
    began = time.perf_counter()
    page.get_by_role("button", name=button).first.click()
    page.wait_for_selector(result)
    page.get_by_role("button", name="Stop").wait_for(state="detached")
    return time.perf_counter() - began


def report(page: Page, address: str, site: Path) -> bool:
    grids = site.glob("_static/what-ifs/*")
    slowest = 0.0
    for lesson in sorted({folder.name.rpartition("-")[0] for folder in grids}):
        page.goto(f"{address}/notebooks/{lesson}.html")
        seconds = list(moves(page))
        slowest = max(slowest, *seconds)
        print(
            f"What-if in {lesson}: median {median(seconds):.3f} s, slowest {max(seconds):.3f} s, "
            f"over {len(seconds)} moves"
        )
    for name, path, button, result in (
        ("An exercise", "notebooks/00_start_here", "Run and check", ".cell .printed"),
        ("A latency curve", "predict", "Simulate", "pre.command"),
        ("Opening a mission", "play", "Open", "#brief"),
    ):
        page.goto(f"{address}/{path}.html")
        first, again = (wait_after(page, button, result) for _ in range(2))
        print(f"{name}: {first:.1f} s with Python's start, and {again:.1f} s again")
    print(f"The slowest what-if took {slowest / TARGET_S:.0%} of its target of {TARGET_S} s.")
    return 0 < slowest <= TARGET_S


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path, nargs="?", default=Path("build/site"))
    site = parser.parse_args().site
    if not (site / "_static/what-ifs").is_dir():
        parser.error(f"{site} holds no book with sliders. Run `make site` first.")
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    handler = functools.partial(QuietHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        page.set_default_timeout(120_000)
        met = report(page, f"http://127.0.0.1:{server.server_port}", site)
        server.shutdown()
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()

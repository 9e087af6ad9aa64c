import subprocess
import sys
import time
from contextlib import suppress

import nbformat
import psutil

import forks
from tunelab import Load
from tunelab.client.endpoint import Endpoint
from tunelab.client.runner import measure
from tunelab.course.lessons import execute


def bench(server, input_tokens=32, output_tokens=4, **fields):
    return measure(Endpoint(server.url), Load(input_tokens, output_tokens, **fields))


def warned(run, words):
    return any(words in warning for warning in run.summary()["warnings"])


def tunelab(*words, **options):
    """With any of `subprocess.run`'s options but `cwd`, it starts an interpreter of its own."""
    if sys.platform == "linux" and set(options) <= {"cwd"}:  # macOS's libraries cannot be forked
        return forks.run(list(map(str, words)), **options)
    command = [sys.executable, "-m", "tunelab", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def alive(pids):
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


def eventually(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not condition() and time.monotonic() < give_up:
        time.sleep(0.02)
    return bool(condition())


def executed(lesson, out, target):
    error = execute(lesson, out / lesson.name, target)
    assert error is None, error
    return nbformat.read(out / lesson.name, 4)


def printed(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    # A kernel may cut printed text anywhere, so its pieces are joined with nothing between.
    return "".join(o.get("text") or o.get("data", {}).get("text/plain", "") + "\n" for o in outputs)

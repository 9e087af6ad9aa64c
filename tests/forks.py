"""Runs `python -m tunelab` in forks of a process that has imported the slow libraries already.

Each command still has a process of its own, imports all that it needs of tunelab, and runs its
exit handlers. It is spared a second of importing pandas and the like.
"""

import atexit
import gc
import json
import os
import runpy
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

LIBRARIES = (
    *("aiohttp", "jsonschema", "numpy.random", "pandas", "prometheus_client.parser", "psutil"),
    *("pyarrow.parquet", "pydantic.types", "scipy.optimize", "tqdm.auto", "typer", "yaml"),
)


def run(words, cwd=None):
    with TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        job = {"words": words, "cwd": str(Path(cwd or ".").absolute()), "env": dict(os.environ)}
        parent = _parent()
        try:
            print(json.dumps(job | {"outputs": list(map(str, outputs))}), file=parent.stdin)
            status = int(parent.stdout.readline())
        except BaseException:  # or the next command would get this one's status
            _parent.cache_clear()
            raise
        return subprocess.CompletedProcess(words, status, *(path.read_text() for path in outputs))


@cache
def _parent():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    # -P, so that a command cannot import from this folder.
    parent = subprocess.Popen([sys.executable, "-P", __file__], **pipes)
    atexit.register(parent.communicate)
    return parent


def _wait_for_job():
    """Returns only in a fork."""
    for library in LIBRARIES:
        import_module(library)
    gc.freeze()  # or each fork would copy the libraries' memory as it collects garbage
    while line := sys.stdin.readline():
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def _become_command(words, cwd, env, outputs):
    streams = zip([os.devnull, *outputs], ("rb", "wb", "wb"), strict=True)
    for descriptor, (path, mode) in enumerate(streams):
        with Path(path).open(mode) as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = words
    status = 1  # after a traceback
    # Registered first, so it runs after the command's own handlers.
    atexit.register(lambda: _leave(status))
    try:
        runpy.run_module("tunelab", run_name="__main__", alter_sys=True)
        status = 0
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
        raise


def _leave(status):
    """Without taking the libraries apart, which costs more than most commands."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    _become_command(**_wait_for_job())

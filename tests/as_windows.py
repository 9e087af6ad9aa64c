"""Runs tunelab with what Windows lacks taken away. It imitates Windows, and is no run on it.

python as_windows.py '[["doctor"], ["lesson", "00", "recorded"]]'
"""

import asyncio
import json
import os
import platform
import signal
import socket
import sys
import warnings
from importlib import import_module
from pathlib import Path

from forks import LIBRARIES

UNIX_MODULES = ("fcntl", "grp", "pty", "pwd", "rattler", "resource", "termios", "tty", "uvloop")
UNIX_NAMES = {
    os: "fork geteuid getuid getpgid getpgrp killpg sched_getaffinity setsid getloadavg sysconf",
    signal: "SIGHUP SIGKILL SIGPIPE SIGALRM alarm",
    socket: "SO_REUSEPORT",
}
ENGINE_SIDE = ("__main__", "ray_app", "gguf_writer", "offline_app")


def take_unix_away():
    # These have ways of their own on Windows, which need the real thing.
    for library in (*LIBRARIES, "matplotlib.pyplot", "ipywidgets", "openai", "httpcore2"):
        import_module(library)
    import fcntl

    def fsync(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(9, "Bad file descriptor")

    sys.modules.update(dict.fromkeys(UNIX_MODULES))
    for module, names in UNIX_NAMES.items():
        for name in names.split():
            vars(module).pop(name, None)
    os.fsync, asyncio.ProactorEventLoop = fsync, asyncio.SelectorEventLoop
    sys.platform, platform.system = "win32", lambda: "Windows"
    warnings.filterwarnings("error", category=EncodingWarning, module="tunelab|__main__")


def run_lesson(number, target):
    from tunelab.course.lessons import find_lessons

    os.environ["TUNELAB_TARGET"], variables = target, {"__name__": "__main__"}
    for cell in json.loads(find_lessons([number])[0].read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), variables)


def status_of(words):
    from tunelab.cli import main

    sys.argv[1:] = words
    try:
        run_lesson(*words[1:]) if words[0] == "lesson" else main()
    except SystemExit as end:
        return end.code
    return 0


if __name__ == "__main__":
    take_unix_away()
    statuses = [status_of(words) for words in json.loads(sys.argv[1])]
    root = Path(import_module("tunelab").__file__).parent
    for file in root.rglob("*.py"):
        if file.stem not in ("__init__", *ENGINE_SIDE):
            import_module(".".join(file.relative_to(root.parent).with_suffix("").parts))
    print(json.dumps(statuses))

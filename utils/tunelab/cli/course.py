"""`tunelab init`, `lab`, `run` and `record`: the commands that work on lessons."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunelab.errors import EngineError, SettingsError
from tunelab.paths import COURSE, DATA, IN_A_WHEEL, recordings_dir
from tunelab.releases.table import CURRENT, NEWEST
from tunelab.specs.values import positive, user_path

if TYPE_CHECKING:
    from tunelab.lab.experiments import Experiment

Lessons = Annotated[
    list[str] | None, typer.Argument(help="Numbers such as 03, or notebooks. Default: all.")
]
TargetName = Annotated[
    str,
    typer.Option("--target", envvar="TUNELAB_TARGET", help="recorded, simulated, live, or a URL."),
]
Version = Annotated[
    str | None, typer.Option(help='An installed release, or "path" for the vllm on PATH.')
]
Weights = Annotated[str | None, typer.Option(help="On a GPU: real (the default) or random.")]
Model = Annotated[str | None, typer.Option(help="On a URL: which of its models to use.")]

Cap = Annotated[
    int | None, typer.Option(min=0, help="On a URL: most open requests. Default: 8; 0 is no cap.")
]


def init(
    folder: Annotated[Path, typer.Argument(help="It is made if need be.")],
    clear_outputs: Annotated[
        bool,
        typer.Option("--clear-outputs", help="Leave out the saved results, for a class."),
    ] = False,
) -> None:
    """Copy the lessons and the manual to a folder of your own. No file is overwritten."""
    from tunelab.course.lessons import copy_course

    written, kept = copy_course(user_path(folder), clear_outputs)
    also = f", and kept {kept} as they were" if kept else ""
    print(f"Wrote {written} files to {folder}{also}")
    print("In that folder, run `tunelab lab`.")


def lab(
    target: TargetName = "recorded",
    vllm_version: Version = None,
    weights: Weights = None,
    model: Model = None,
    max_concurrency: Cap = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The first port to try.")] = 8888,
    browser: Annotated[bool, typer.Option(help="Open a browser window.")] = True,
) -> None:
    """Open the course in JupyterLab, on loopback with Jupyter's token."""
    from jupyterlab.labapp import LabApp

    from tunelab.course.lessons import course_folder, find_lessons

    if (folder := course_folder()) == COURSE and IN_A_WHEEL:  # an upgrade would delete the work
        raise SettingsError("There is no course here. Run `tunelab init course`, and go into it.")
    _choose(target, vllm_version, weights, model, max_concurrency)
    options = [
        "--ip=127.0.0.1",
        f"--port={port}",
        f"--ServerApp.root_dir={folder}",
        f"--LabApp.default_url=/lab/tree/notebooks/{find_lessons()[0].name}",
        # Without these, JupyterLab asks about news, and fetches from the internet.
        f"--LabApp.app_settings_dir={DATA / 'jupyter'}",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        *([] if browser else ["--no-browser"]),
        "--allow-root",  # the user of most GPU containers
    ]
    os.environ["TUNELAB_IN_LAB"] = "1"  # for plot.alt_text
    LabApp.launch_instance(options)


def run(
    lessons: Lessons = None,
    target: TargetName = "recorded",
    out: Annotated[Path, typer.Option(help="Folder for the executed notebooks.")] = Path(
        "executed"
    ),
    vllm_version: Version = None,
    weights: Weights = None,
    model: Model = None,
    max_concurrency: Cap = None,
) -> None:
    """Execute lessons with papermill. Exits 1 if one fails."""
    from tunelab.course.lessons import execute, find_lessons

    chosen, failed = find_lessons(lessons or ()), False
    _choose(target, vllm_version, weights, model, max_concurrency)
    # jsonschema's optional check of IRIs takes 2 s to import, and a notebook holds none.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    for lesson in chosen:
        began, executed = time.monotonic(), user_path(out).absolute() / lesson.name
        error = execute(lesson, executed, target)
        verdict = f"FAILED, {error}" if error else f"passed in {time.monotonic() - began:.0f} s"
        print(f"{out / lesson.name}: {verdict}")
        failed = failed or bool(error)
    raise typer.Exit(int(failed))


def record(
    lessons: Annotated[
        list[str] | None,
        typer.Argument(help='Lessons, claim files, or "missions". Default: the whole course.'),
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="Stop within this time.")] = None,
    out: Annotated[Path | None, typer.Option(help="Default: the course's recordings.")] = None,
    vllm_version: Version = None,
    build: Annotated[
        str | None, typer.Option(help="How the engine differs from the stock release.")
    ] = None,
    together: Annotated[int, typer.Option(min=1, help="Servers that may share the GPU.")] = 1,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what is missing.")] = False,
) -> None:
    """Measure the experiments that have no recording yet. Exits 1 if one fails."""
    deadline = None if minutes is None else time.monotonic() + 60 * positive("--minutes", minutes)

    from tunelab.course import recorder
    from tunelab.lab.experiments import device_for
    from tunelab.lab.host import Host
    from tunelab.lab.recordings import Recordings
    from tunelab.launch.engines import find_engine
    from tunelab.launch.machine import detect

    machine, current = detect(), NEWEST
    if machine.gpus:
        with suppress(EngineError):  # it is reported below, if there is work for it
            current = find_engine("gpu", vllm_version or CURRENT).release.version
    recordings = Recordings(user_path(out or recordings_dir()), current=current)
    card = machine.describe() if machine.gpus else None
    asked = asked_by(lessons or [])
    work = recorder.missing(asked, recordings, card)
    elsewhere = recorder.missing_elsewhere(asked, recordings, card)
    if not (work or elsewhere):
        print("Every experiment has a recording.")
    for other, waiting in elsewhere.items():
        for server, each in waiting.items():
            print(f"{len(each)} to record only on the {other}: {server!r}")
    here = {s: each for s, each in work.items() if device_for(s) == machine.device}
    for server, each in work.items():
        if dry_run or server not in here:
            print(f"{len(each)} to record on a {device_for(server).upper()}: {server!r}")
    if dry_run or not here:
        return
    engine = find_engine(machine.device, vllm_version, machine)
    host = Host(engine, machine, deadline=deadline, build=build, chosen=bool(vllm_version))
    try:
        report = recorder.record(here, recordings, host, together=together)
    finally:
        host.stop()
    print(f"Recorded {report.recorded} experiments in {recordings.folder}; {report.left} are left.")
    raise typer.Exit(int(bool(report.errors)))


def asked_by(names: list[str]) -> list[Sequence["Experiment"]]:
    """The sweeps of these lessons and claim files, of "missions", or of the whole course."""
    from tunelab.course.lessons import find_lessons
    from tunelab.course.planner import sweeps_of
    from tunelab.ledger.entries import sweeps
    from tunelab.ledger.sources import shipped
    from tunelab.missions import measured

    asked: list[Sequence[Experiment]] = []
    for name in names or map(str, [*find_lessons(), *shipped().values(), "missions"]):
        if name == "missions":
            asked += measured.sweeps()
        elif name.lower().endswith(".toml"):
            asked += sweeps(user_path(name))
        else:
            asked += sweeps_of(*find_lessons([name]))
    return asked


def _choose(
    target: str, vllm_version: str | None, weights: str | None, model: str | None, cap: int | None
) -> None:
    """Hand the choices to the lessons' kernels, having checked that they can work."""
    from tunelab.lab.lab import Lab

    Lab(target, vllm_version=vllm_version, weights=weights, model=model, max_concurrency=cap)
    chosen = {"TARGET": target, "VLLM_VERSION": vllm_version, "WEIGHTS": weights, "MODEL": model}
    chosen["MAX_CONCURRENCY"] = None if cap is None else str(cap)
    os.environ.update({f"TUNELAB_{name}": value for name, value in chosen.items() if value})

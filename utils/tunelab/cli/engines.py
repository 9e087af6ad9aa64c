"""`tunelab engine` and `tunelab doctor`."""

from typing import Annotated

import typer

from tunelab.errors import EngineError
from tunelab.releases.release import Release
from tunelab.releases.table import LAST_WITH_V0
from tunelab.specs.values import one_of

ALL = "all"

app = typer.Typer(help="Install and list vLLM releases.", no_args_is_help=True)


@app.command()
def install(
    version: Annotated[
        str,
        typer.Argument(help='A vLLM release, "current", or "all" that the lessons can use here.'),
    ] = LAST_WITH_V0,
    device: Annotated[
        str | None, typer.Option(help="gpu or cpu; by default, what is here.")
    ] = None,
    ray: Annotated[bool, typer.Option("--ray", help="Add Ray Serve, for lesson 13.")] = False,
    llama_cpp: Annotated[
        bool, typer.Option("--llama-cpp", help="Add llama.cpp's CPU server, for lesson 12.")
    ] = False,
    router: Annotated[
        bool, typer.Option("--router", help="Add vllm-router, for servers with a router.")
    ] = False,
) -> None:
    """Install a pinned vLLM into an environment of its own."""
    from tunelab.launch import compatibility, installer
    from tunelab.launch.machine import detect

    machine = detect()
    device = device or machine.device
    one_of("--device", device, ("gpu", "cpu"))
    if reason := machine.cannot_serve():
        raise EngineError(reason)
    asked = compatibility.course_releases(device) if version == ALL else [Release(version, device)]
    releases = compatibility.runnable(asked, machine)
    with_ray = installer.release_for_ray(releases) if ray else None
    for release in asked:
        if release not in releases:
            print(f"Not installed: {compatibility.obstacle(release, machine)}")
    for release in releases:
        engine = installer.install(release, machine)
        if release == with_ray:
            installer.add_ray(release, machine)
        print(f"vLLM {release.version} is ready: {engine.executable}", *release.notes, sep="\n")
    if llama_cpp:
        installer.add_llama_cpp()
    if router:
        installer.add_router()


@app.command("list")
def list_engines() -> None:
    """List the vLLM installations that the live target can use."""
    from tunelab.doctor import engine_lines
    from tunelab.launch.machine import detect

    none = f"No engine is installed. Run `tunelab engine install {ALL}`."
    print("\n".join(engine_lines(detect())) or none)


def doctor() -> None:
    """Say what this machine can run, and describe it for a bug report."""
    from tunelab.doctor import environment, report

    print(report(), "\nFor a bug report:", sep="\n", flush=True)
    print(environment())

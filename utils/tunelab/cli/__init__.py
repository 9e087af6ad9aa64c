"""The `tunelab` command. Commands import what they need when run, so that help is instant."""

import io
import sys

import typer

from tunelab.cli import (
    calibration,
    claims,
    course,
    diagnosis,
    engines,
    files,
    measurements,
    migration,
    planning,
    predictions,
)
from tunelab.errors import TunelabError

app = typer.Typer(
    help="vLLM Tuning Lab: open the course, and measure, simulate, tune or plan servers.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they print local variables, which may hold a key
    rich_markup_mode=None,
)
for command in (course.init, course.lab, engines.doctor, course.run, course.record):
    app.command()(command)
app.command()(measurements.bench)
app.command()(files.show)
app.command()(migration.compare)
app.command(context_settings={"ignore_unknown_options": True})(migration.from_tgi)
app.command()(predictions.predict)
app.command()(predictions.tune)
app.command()(planning.plan)
app.command()(diagnosis.diagnose)
app.command()(calibration.calibrate)
app.command()(claims.ledger)
app.add_typer(engines.app, name="engine")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows lacks most letters
    try:
        app(prog_name="tunelab")
    except TunelabError as error:
        print(f"tunelab: {error}", file=sys.stderr)
        sys.exit(2)

"""An exercise's cell, run as a notebook would run it."""

import ast
import io
import linecache
import math
import re
import traceback
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from in_page.plain_runs import NeedsPandasError
from in_page.tasks import Task
from tunelab import Load, Server
from tunelab.course.exercises import check
from tunelab.errors import TunelabError

_CELL = "your code"
_MOST_CHARACTERS = 20_000  # of output

# A page's cells share their names, so a second exercise may call the first one's answer.
_names: dict[str, Any] = {"__name__": "__main__", "check": check, "math": math, "re": re}
_names |= {"Load": Load, "Server": Server, "Task": Task}


class _Output(io.StringIO):
    """Ends a loop that prints for ever, before it fills the page."""

    def write(self, text: str) -> int:
        if self.tell() + len(text) > _MOST_CHARACTERS:
            super().write(text[: _MOST_CHARACTERS - self.tell()])
            raise KeyboardInterrupt  # which `check` does not catch
        return super().write(text)


def run(source: str) -> dict[str, Any]:
    """What the cell prints, and whether it asked for a package that only a notebook has."""
    output, failure = _Output(), ""
    try:
        with redirect_stdout(output), redirect_stderr(output):
            _execute(source)
    except KeyboardInterrupt:
        failure = f"\nStopped after {_MOST_CHARACTERS:,} characters of output."
    except NeedsPandasError as error:
        return {"text": str(error), "needs_notebook": True}
    except TunelabError as error:
        failure = str(error)
    except BaseException as error:
        failure = _traceback(error)
    text = (output.getvalue() + failure).rstrip()
    return {"text": text, "needs_notebook": "ModuleNotFoundError" in text}


def _execute(source: str) -> None:
    linecache.cache[_CELL] = (len(source), None, source.splitlines(keepends=True), _CELL)
    statements = ast.parse(source, _CELL).body
    last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
    exec(compile(ast.Module(statements, []), _CELL, "exec"), _names)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), _CELL, "eval"), _names)
        if value is not None:
            print(repr(value))


def _traceback(error: BaseException) -> str:
    """With only the learner's own lines."""
    if isinstance(error, ModuleNotFoundError):  # Pyodide's own advice does not apply here
        return f"ModuleNotFoundError: this page has no {error.name}."
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == _CELL]
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])

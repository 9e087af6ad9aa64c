"""Windows and macOS, as far as Linux can show them."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tunelab import read_runs
from tunelab.paths import COURSE

NEEDS = tomllib.loads((COURSE / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
NOT_ON_WINDOWS = re.compile(r'[<>:"|?*\\]|[. ](/|$)|(^|/)(con|prn|aux|nul|com\d|lpt\d)([./]|$)')


def test_three_targets_run_without_unix_and_live_says_what_it_needs(standin, tmp_path):
    url, out = standin().url, tmp_path / "Zoë's 結果" / "run 1.parquet"
    load = ["--input-tokens", "8", "--output-tokens", "2", "--requests", "3"]
    working = [
        ["doctor"],
        ["init", str(out.parent), "--clear-outputs"],
        ["lesson", "00", "recorded"],
        ["predict", "--model", "llama-3.1-8b", *load],
        ["bench", "--url", url, *load, "--out", str(out)],
        ["show", str(out), "--export", str(out.with_suffix(".csv"))],
    ]
    refused = [["run", "00", "--target", "live"], ["engine", "install"]]
    script = Path(__file__).with_name("as_windows.py")
    done = subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", script, json.dumps(working + refused)],
        env=os.environ | {"PYTHONIOENCODING": "cp1252", "MPLBACKEND": "agg"},
        cwd=tmp_path,
        capture_output=True,
        encoding="cp1252",
        check=False,
    )
    assert done.returncode == 0, done.stderr
    statuses = json.loads(done.stdout.splitlines()[-1])
    assert statuses == [0] * len(working) + [2] * len(refused), done.stderr
    assert done.stderr.count("need Linux (on Windows, WSL)") == len(refused)
    assert "Zoë's" in done.stdout and read_runs(out)[0].summary()["completed"] == 3


def test_every_shipped_file_has_a_name_that_windows_and_macos_can_hold():
    folders = ("data", "docs", "notebooks", "utils")
    files = (file for folder in folders for file in (COURSE / folder).rglob("*"))
    names = [file.relative_to(COURSE).as_posix().casefold() for file in files]
    assert len(set(names)) == len(names) > 500  # their disks ignore case
    assert [name for name in names if NOT_ON_WINDOWS.search(name) or not name.isascii()] == []
    assert max(map(len, names)) < 130  # half of the 260 characters that a path may have


def test_the_package_asks_for_ranges_that_hold_the_pins():
    pins = dict(re.findall(r"(?m)^(\S+)==(\S+)", (COURSE / "requirements.txt").read_text("utf-8")))
    for need in map(Requirement, NEEDS):
        assert [each.operator for each in need.specifier] == [">="], need
        assert pins[need.name] in need.specifier


@pytest.mark.delivery
@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("system", ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"])
@pytest.mark.parametrize("pins", [[], ["-c", "requirements.txt"]], ids=["ranges", "pins"])
def test_the_package_resolves_from_wheels_alone(system, python, pins):
    options = ["--python-platform", system, "--python-version", python, "--only-binary", ":all:"]
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", *pins, *options]
    done = subprocess.run(command, cwd=COURSE, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert ("uvloop==" in done.stdout) == ("windows" not in system)

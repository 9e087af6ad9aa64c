"""What keeps lessons and commands quick: libraries load when needed, and headers are read once."""

import shutil

import pytest

from helpers import python, tunelab
from tunelab import Load, Server, TunelabError
from tunelab.lab import shelves
from tunelab.lab.experiments import Measurement
from tunelab.lab.recordings import Recordings
from tunelab.paths import DATA

TABLES = {"pandas", "pyarrow"}
RARELY_NEEDED = {"aiohttp", "jsonschema", "matplotlib", "openai", "scipy"}
EXPERIMENT = Measurement(Server("llama-3.1-8b", max_model_len=8192), Load(512, 128, concurrency=4))
SWEEP = f"""
from tunelab import Lab, Load, Server
Lab().sweep({EXPERIMENT.server!r}, {EXPERIMENT.load!r})"""


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import tunelab.cli", TABLES | RARELY_NEEDED),
        ("import tunelab.simulator.instance, tunelab.simulator.deployment", TABLES | RARELY_NEEDED),
        (SWEEP, RARELY_NEEDED),
    ],
    ids=["help", "the simulator's core", "a recorded sweep"],
)
def test_slow_libraries_are_not_imported_for_nothing(code, unwanted):
    with python(f"{code}; import sys; print(*sys.modules)") as process:
        loaded = set(process.stdout.read().split())
    assert "tunelab" in loaded and loaded & unwanted == set()


def test_a_header_is_read_again_only_if_its_file_changed(tmp_path, monkeypatch):
    shipped = Recordings(DATA / "recordings").find(EXPERIMENT)
    copy = shutil.copytree(shipped.parent, tmp_path / shipped.parent.name) / shipped.name
    recordings, read, header = Recordings(tmp_path), [], shelves.header
    assert recordings.find(EXPERIMENT) == copy
    monkeypatch.setattr(shelves, "header", lambda path: read.append(path) or header(path))
    assert recordings.find(EXPERIMENT) == copy and read == []
    copy.write_bytes(shipped.read_bytes()[:-9])
    with pytest.raises(TunelabError, match="damaged"):
        recordings.find(EXPERIMENT)


@pytest.mark.parametrize(
    "words", ["predict --model gpt2 --input-tokens 8 --output-tokens 2", "show absent", "nonsense"]
)
def test_a_forked_command_does_what_a_new_interpreter_does(words, tmp_path):
    forked = tunelab(*words.split(), cwd=tmp_path)
    new = tunelab(*words.split(), cwd=tmp_path, timeout=120)
    assert (forked.returncode, forked.stdout, forked.stderr) == (
        new.returncode,
        new.stdout,
        new.stderr,
    )
    assert forked.stdout or forked.stderr

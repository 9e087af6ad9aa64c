"""The Python that the book serves, run from its zip file with only the standard library."""

import base64
import functools
import hashlib
import http.server
import io
import json
import os
import shlex
import subprocess
import sys
import tarfile
import threading
import zipfile

import pytest

from helpers import tunelab
from tunelab import Task
from tunelab.errors import FileError
from tunelab.paths import COURSE

sys.path.append(str(COURSE / "book"))
import npm_packages
from python_bundle import write_bundle
from what_ifs import MOST_FIGURES, positions

KEY = "opensesame123"
SMALL_CACHE = "--num-gpu-blocks-override 200 --max-model-len 1024"
FORM = {
    "command": "",
    "model": "llama-3.1-8b",
    "gpu": "h100",
    "release": "",
    "input_tokens": "200:900",
    "output_tokens": "8:40",
    "prefix_tokens": "128",
    "peak": "12",
    "pace": "concurrency",
}
_LOOP = """
import sys
from in_page.calls import answer
for line in sys.stdin:
    print(answer(line), flush=True)
"""


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    write_bundle(folder / "python.zip")
    with zipfile.ZipFile(folder / "python.zip") as bundle:
        bundle.extractall(folder)
    command = [sys.executable, "-S", "-E", "-c", _LOOP]  # -S leaves out every installed package
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}  # as in the page's worker
    with subprocess.Popen(command, cwd=folder, env=offline, text=True, **pipes) as python:

        def call(name, **arguments):
            print(json.dumps([name, arguments]), file=python.stdin, flush=True)
            reply = json.loads(python.stdout.readline())
            return reply.get("result", reply)

        yield call


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"pace": "rate", "gpu": "l40s", "release": "0.9.2"},
        {"command": f"VLLM_USE_V1=0 vllm serve x/y {SMALL_CACHE}"},
    ],
)
def test_a_points_figures_are_the_command_lines(call, changes):
    point = call("predictions.point", form=FORM | changes, level=12)
    printed = json.loads(tunelab(*shlex.split(point["command"])[1:], "--json").stdout)
    assert len(point["figures"]) > 20
    for key, value in point["figures"].items():
        # A `Run` rounds each time to a microsecond.
        assert value == (printed[key] and pytest.approx(printed[key], rel=1e-5, abs=2e-3)), key


@pytest.mark.parametrize(
    "command",
    [
        f"vllm serve x/y --api-key {KEY} second-{KEY}",
        f"vllm serve x/y --api_key={KEY} --hf-token {KEY}",
        f"export VLLM_API_KEY={KEY}\nOTHER={KEY} vllm serve x/y # {KEY}",
        f"docker run -e HF_TOKEN={KEY} vllm/vllm-openai:v0.9.2 --model x/y --api-key '{KEY}'",
        f"vllm serve x/y --otlp-traces-endpoint https://me:{KEY}@example.org",
    ],
)
def test_a_link_holds_no_key_and_restores_the_same_server(call, command):
    outline = call("predictions.outline", form=FORM | {"command": command})
    assert KEY not in json.dumps(outline)
    restored = call("predictions.outline", form=outline["link"])
    assert (restored["link"], restored["fits"]) == (outline["link"], outline["fits"])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": ""}, "Choose a model"),
        ({"model": "", "command": "vllm serve x/y"}, "only the models in its list"),
        ({"command": "vllm serve x/y --max-num-seqs lots"}, "max-num-seqs"),
        ({"command": "vllm serve x/y --config mine.yaml"}, "--config file"),
        ({"gpu": "data/gpus.toml"}, "The GPU"),
        ({"release": "newest"}, "newest"),
        ({"peak": "nan"}, "Peak load"),
        ({"peak": "9999999"}, "at most"),
        ({"input_tokens": "1,000"}, "Prompt takes"),
        ({"output_tokens": "100000"}, "at most"),
    ],
)
def test_a_bad_field_is_named(call, changes, cause):
    assert cause in call("predictions.outline", form=FORM | changes)["error"]


def test_a_draft_from_the_hub_is_refused_in_the_pages_words(call):
    draft = {"method": "eagle3", "model": "x/z", "num_speculative_tokens": 3}
    draft["synthetic_acceptance_length"] = 2
    form = FORM | {"command": f"vllm serve x/y --speculative-config '{json.dumps(draft)}'"}
    assert "this page fetches nothing" in call("predictions.point", form=form, level=1)["error"]


def test_a_task_is_marked_as_in_its_notebook(call, capsys):
    source = 'task = Task("chats-and-documents")\ntask.mark(task.server)'
    exec(source, {"Task": Task})
    assert call("exercises.run", source=source)["text"] == capsys.readouterr().out.rstrip()


def test_a_cell_shows_its_last_value_its_own_traceback_and_what_needs_a_notebook(call):
    assert call("exercises.run", source="x = math.ceil(1.5)\nx")["text"] == "2"
    failed = call("exercises.run", source="print(x)\n1 / 0")["text"]
    assert failed.startswith('2\n  File "your code", line 2') and "in_page" not in failed
    assert call("exercises.run", source="raise SystemExit")["text"].endswith("SystemExit")
    assert call("exercises.run", source="import pandas")["needs_notebook"]


def test_a_large_grid_keeps_every_stop_and_a_small_one_every_position():
    assert len(positions([5, 6, 2], [2, 2, 0])[0]) == 60
    sizes = [4, 3, 5, 3, 4]
    drawn, most_moved = positions(sizes, [2, 1, 3, 0, 2])
    assert most_moved == 2 and len(drawn) <= MOST_FIGURES
    assert [len(set(stops)) for stops in zip(*drawn, strict=True)] == sizes


def test_a_package_is_fetched_once_and_only_with_its_checksum(tmp_path, monkeypatch):
    served = tmp_path / "registry/tiny/-/tiny-1.0.0.tgz"
    served.parent.mkdir(parents=True)
    with tarfile.open(served, "w:gz") as archive:
        member = tarfile.TarInfo("package/dist/tiny.js")
        member.size = 2
        archive.addfile(member, io.BytesIO(b"1;"))
    checksum = base64.b64encode(hashlib.sha512(served.read_bytes()).digest()).decode()
    package = npm_packages.Package("tiny", "1.0.0", checksum, ("dist/tiny.js",))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/registry/"
        (tmp_path / ".npmrc").write_text(f"; a comment\r\nregistry = {address}\r\n")
        monkeypatch.chdir(tmp_path)
        for name in ("npm_config_registry", "NPM_CONFIG_REGISTRY"):
            monkeypatch.delenv(name, raising=False)
        assert npm_packages.registry() == address
        npm_packages.unpack(package, tmp_path / "cache", tmp_path / "first")
        served.write_bytes(b"something else")
        npm_packages.unpack(package, tmp_path / "cache", tmp_path / "second")
        with pytest.raises(FileError, match="checksum"):
            npm_packages.unpack(package, tmp_path / "empty", tmp_path / "third")
        server.shutdown()
    assert (tmp_path / "second/tiny.js").read_text() == "1;"
    assert not (tmp_path / "empty").exists()

from dataclasses import replace

import nbformat
import pytest

from helpers import alive, tunelab
from test_released import RECORDINGS
from tunelab import Lab, Load, Server
from tunelab.cli.course import asked_by
from tunelab.course import recorder
from tunelab.course.lessons import find_lessons
from tunelab.course.planner import sweeps_of
from tunelab.lab.experiments import Start, device_for
from tunelab.lab.host import Host, local_host
from tunelab.lab.recordings import Recordings
from tunelab.paths import CALIBRATION, DATA
from tunelab.simulator.known_error import named_in
from tunelab.specs.gpus import find_gpu
from tunelab.specs.hardware import one_gpu

SHIPPED = Recordings(DATA / "recordings")
CELL = """
from tunelab import Lab, Load, Server
lab = Lab(TARGET)
v0, v1 = Server("qwen2.5-0.5b", "v0"), Server("qwen2.5-0.5b", label="new")
lab.sweep([v0, v1], Load(8, 2), concurrency=[1, 2])
lab.sweep(v0, Load(8, 2, warmup=0), repeats=1, fresh=True)
lab.connect(v1).client.completions.create(model="any", prompt="a b", max_tokens=3, stream=True)
"""


@pytest.fixture
def record(tmp_path):
    cells = [
        nbformat.v4.new_code_cell("TARGET = None", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(CELL, metadata={"tags": ["experiment"]}),
        nbformat.v4.new_code_cell("raise SystemExit('analysis must not run')"),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), lesson := tmp_path / "lesson.ipynb")
    return lambda *words: tunelab("record", lesson, "--out", tmp_path / "kept", *words)


def test_what_is_recorded_answers_the_same_lesson(stub, record, tmp_path, monkeypatch):
    assert "Recorded 6 experiments" in record("--build", "patched").stdout
    assert len(stub.starts()) == 2 and alive(stub.pids()) == []
    assert "Every experiment has a recording" in record().stdout and len(stub.starts()) == 2
    monkeypatch.setenv("TUNELAB_RECORDINGS", str(tmp_path / "kept"))
    server = Server("qwen2.5-0.5b")
    runs = Lab().sweep(server, Load(8, 2, concurrency=2))
    assert [run.summary()["completed"] for run in runs] == [4, 4, 4]
    assert runs.origins() == [
        "recorded: H100 80GB HBM3, vLLM 0.9.2 (patched), qwen2.5-0.5b, random weights"
    ]
    link = Lab().connect(server)
    stream = link.client.completions.create(
        model=link.model, prompt="a b", max_tokens=3, stream=True
    )
    assert "".join(chunk.choices[0].text for chunk in stream) == " a a a"


def test_recording_stops_at_its_time_limit_and_goes_on_later(stub, record, tmp_path):
    stub.set(first_s=600)
    stopped = record("--minutes", 0.15)
    assert stopped.returncode == 0 and "Recorded 0 experiments" in stopped.stdout
    assert "6 are left" in stopped.stdout and alive(stub.pids()) == []
    stub.set(first_s=0)
    assert "Recorded 6 experiments" in record().stdout
    assert not list(tmp_path.glob("kept/**/.*"))


def test_a_run_with_failures_is_not_kept(stub, record, tmp_path):
    stub.set(mode="failing")
    done = record()
    assert done.returncode == 1 and "requests failed, so nothing was kept" in done.stdout
    assert not list(tmp_path.glob("kept/**/*.parquet"))


def test_a_sweep_that_another_card_left_unfinished_is_recorded_whole(stub, record, tmp_path):
    record()
    next(tmp_path.glob("kept/**/*-v1-*/*.parquet")).unlink()
    stub.gpus(1, "NVIDIA L4", 23034, 8.9)
    assert "Recorded 4 experiments" in record().stdout
    assert len(list(tmp_path.glob("kept/0.9.2/l4/*/*.parquet"))) == 4


def test_one_folder_holds_one_cpu(stub, tmp_path):
    stub.gpus(0)
    here, kept = local_host("path"), Recordings(tmp_path / "kept")
    first, second = ({s: [Start(s)]} for s in (Server("gpt2"), Server("smollm2-135m")))
    assert recorder.record(first, kept, here).recorded == 1
    other = Host(here.engine, replace(here.machine, cpu="Another CPU"))
    assert "Record into a new folder" in recorder.record(second, kept, other).errors[0]
    assert recorder.record(second, kept, here).recorded == 1


def test_the_course_has_no_stray_recording():
    """Each is a lesson's or a claim's, fits or tests the simulator, or was released."""
    wanted = {SHIPPED.find(e) for sweep in asked_by([]) for e in SHIPPED.on_one_gpu(sweep)}
    listings = [*CALIBRATION.glob("*/*.txt"), DATA.parent / "benchmarks/hit_rate_runs.txt"]
    wanted |= {path for listing in listings for path in named_in(listing)}
    wanted |= RECORDINGS.keys()
    shelves = {path.parent for path in wanted if path}
    for path in SHIPPED.files():
        assert path in wanted or (path.name.startswith("start-") and path.parent in shelves)


@pytest.mark.parametrize("lesson", find_lessons(), ids=lambda path: path.stem[:2])
def test_a_lesson_lacks_no_recording(lesson):
    assert recorder.missing(sweeps_of(lesson), SHIPPED) == {}


def test_every_recording_is_whole_and_says_where_it_came_from(recorded_runs):
    assert len(recorded_runs) > 100
    for run in recorded_runs:
        about, on_cpu = run.provenance, not run.server or device_for(run.server) == "cpu"
        assert about.origin == "recorded"
        assert about.settings.engine == run.server.engine if about.settings else about.build
        assert about.on_cpu if on_cpu else find_gpu(one_gpu(about.hardware))
        assert about.random_weights is not on_cpu and about.date and about.command
        done = run.table[run.table.failure == ""]
        assert len(done) == len(run.table) or run.metrics.killed.any()
        # With n above 1, V0 can leave a token or two out of a stream.
        may_lack = 2 * (getattr(run.load, "n", 1) > 1 and run.server.engine == "v0")
        whole = (done.target_output_tokens - done.output_tokens).between(0, may_lack).all()
        assert whole or run.valid_share == 1  # a reply to a schema ends with its JSON
        assert not any("client-bound" in warning for warning in run.summary()["warnings"])

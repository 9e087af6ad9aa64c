"""A slip in a call or a command works if its meaning is plain, and otherwise gets one message."""

import shutil

import matplotlib.pyplot as plt
import nbformat
import pytest

from helpers import tunelab
from test_released import FILES
from tunelab import (
    Goal,
    Lab,
    Load,
    Runs,
    Server,
    TunelabError,
    check,
    export_results,
    plot,
    read_results,
    read_runs,
    simulate,
    tables,
)
from tunelab.specs.trace import Arrival, Trace

V1 = Server("llama-3.1-8b", max_model_len=8192)
LOAD, GOAL = Load(16, 4, concurrency=2), Goal(ttft_ms=500)
RUN, OTHER = simulate(V1, LOAD), simulate(V1, LOAD.replace(concurrency=1))
SWEEP = Runs([RUN, OTHER])


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "home"
    assert not (tmp_path / "~").exists()


def test_a_tilde_is_home(home):
    SWEEP.save("~/x.parquet")
    export_results(RUN, "~/x.csv")
    assert sorted(path.name for path in home.iterdir()) == ["x.csv", "x.parquet"]
    assert (len(read_runs("~/x.parquet")), len(read_results("~"))) == (2, 3)
    SWEEP.save("~draft.parquet")
    assert len(read_results("~draft.parquet")) == 2


def test_no_runs_never_replace_some(tmp_path):
    SWEEP.save(tmp_path / "x.parquet")
    with pytest.raises(TunelabError, match="no runs"):
        Runs().save(tmp_path / "x.parquet")
    assert len(read_runs(tmp_path / "x.parquet")) == 2


def test_a_dead_kernel_fails_its_lesson_and_the_next_still_runs(home):
    for name, code in {"dies": "import os; os._exit(1)", "lives": "1 + 1"}.items():
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
        notebook.metadata.kernelspec = {"name": "python3", "language": "python", "display_name": ""}
        nbformat.write(notebook, home / f"{name}.ipynb")
    done = tunelab("run", "~/dies.ipynb", "~/lives.ipynb", "--out=~/out")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "dies.ipynb: FAILED, its kernel died" in done.stdout
    assert "lives.ipynb: passed" in done.stdout and (home / "out" / "lives.ipynb").exists()


def test_a_goal_judges_repeats_together():
    repeats = Runs([RUN, RUN])
    assert GOAL.goodput(repeats) == GOAL.goodput(RUN) == RUN.summary()["request_throughput"]
    assert GOAL.met(repeats).tolist() == [True] * 8


@pytest.mark.parametrize(
    "draw",
    [
        plot.latency_curve,
        lambda given: plot.sweep(given, "concurrency", "mean_ttft_ms"),
        lambda given: plot.trade_off(given, "mean_ttft_ms", "mean_tpot_ms"),
        lambda given: plot.bars(given, "mean_ttft_ms"),
        plot.gaps,
        plot.open_requests,
        plot.tokens,
        plot.histogram,
        lambda given: plot.over_time(given)[0],
    ],
)
def test_a_figure_takes_a_run_or_a_list_of_one(draw):
    drawn = [draw(given) for given in (RUN, [RUN], Runs([RUN]))]
    assert len({len(ax.get_children()) for ax in drawn}) == 1 and drawn[0].has_data()
    with pytest.raises(TunelabError, match=r"needs runs.* not a DataFrame"):
        draw(SWEEP.summary())


def test_runs_take_a_run_and_a_server():
    assert [len(each) for each in (SWEEP + RUN, RUN + SWEEP, Runs([SWEEP, RUN]))] == [3, 3, 3]
    assert len(SWEEP.select(server=V1)) == 2
    assert isinstance(Lab().or_recorded(V1), Lab)


SLIPS = [
    (lambda: GOAL.goodput(SWEEP), "of 2 servers or loads"),
    (lambda: GOAL.met("V1"), "needs runs"),
    (lambda: plot.tokens(SWEEP), r"runs\[0\]"),
    (lambda: plot.pareto(SWEEP), "what `tune` returns"),
    (lambda: plot.gantt(RUN), "simulate_steps"),
    (lambda: plot.parity(tables.workloads(), "ttft"), "simulator_errors"),
    (lambda: plot.published(SWEEP, "x", "y", by="z"), "tables.published"),
    (lambda: plot.reply(RUN, "recorded"), "chunks"),
    (lambda: plot.bars(RUN, "duration", ax=plot.panels()), "one set of axes"),
    (lambda: plot.what_if(None), "without calling it"),
    (lambda: Lab().launch("name"), r'Server\("name"\)'),
    (lambda: Lab().connect("name"), r'Server\("name"\)'),
    (lambda: Lab().fit("name"), r'Server\("name"\)'),
    (lambda: Lab().launch([V1, V1.replace(max_num_seqs=2)]), "one Server"),
    (lambda: Lab().sweep(V1, "ChatQnA"), "needs a Load"),
    (lambda: Lab().compare_with_llama_cpp(V1, LOAD, users=[1], goal=500), "needs a Goal"),
    (lambda: Lab(V1), "needs a target"),
    (lambda: Lab(gpu=2), "as gpu"),
    (lambda: SWEEP["V1"], "runs.select"),
    (lambda: SWEEP.save(None), "path of a file"),
    (lambda: check(3.0), "the function itself"),
]


@pytest.mark.parametrize(("slip", "words"), SLIPS)
def test_a_slip_names_what_is_needed(slip, words):
    with pytest.raises(TunelabError, match=words):
        slip()


@pytest.mark.parametrize("name", [SWEEP.summary(), SWEEP.summary().failed, ["duration"]])
@pytest.mark.parametrize(
    "call",
    [
        SWEEP.each,
        SWEEP.summary,
        SWEEP.interval,
        lambda name: SWEEP.summary(keep=name),
        lambda name: SWEEP.ratio(name, RUN.label, over=RUN.label),
        lambda name: SWEEP.ratio("duration", name, over=RUN.label),
        lambda name: SWEEP.changes(RUN.label, name, over=RUN.label),
        lambda name: SWEEP.select(concurrency=name),
        lambda name: plot.bars(SWEEP, name),
        lambda name: plot.latency_curve(SWEEP, name),
        lambda name: plot.sweep(SWEEP, "concurrency", name),
        lambda name: plot.sweep(SWEEP, name, "duration"),
        lambda name: plot.trade_off(SWEEP, name, "duration"),
        lambda name: plot.published(tables.published("modal-v1-against-v0"), name, "y", by="z"),
    ],
)
def test_a_table_in_place_of_a_name_gets_one_message(call, name):
    with pytest.raises(TunelabError) as raised:
        call(name)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rate": 1e-300}, "Raise rate"),
        ({"rate": 5e-324, "requests": 2}, "Raise rate"),
        ({"rate": 0.001, "requests": 100_000}, r"1.16e\+03 days"),
        ({"rate": 1e308}, "rate must be at most"),
        ({"rate": 10**400}, "finite"),
        ({"delay": 1e300}, "Lower delay"),
        ({"output_tokens": (1, 10**30)}, "output_tokens must be at most"),
        ({"concurrency": 10**30, "requests": 2}, "concurrency must be at most"),
        ({"trace": Trace("t", (Arrival(0, 1, 1), Arrival(1e9, 1, 1)))}, "Raise speed"),
    ],
)
def test_an_absurd_load_is_refused(settings, words):
    with pytest.raises(TunelabError, match=words):
        Load((1, 1), (1, 1)).replace(**settings)


def test_a_claim_file_and_a_calibration_are_found_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(FILES, tmp_path / "kept")
    assert tunelab("ledger", "~/kept/claim.toml").returncode == 0
    run = simulate(Server("llama-3.1-8b"), Load(8, 2), gpu="~/kept", vllm_version="0.26.0")
    assert run.summary()["completed"]
    with pytest.raises(TunelabError, match="knows no model"):
        simulate(Server("~nobody-of-that-name/model"), Load(8, 2))

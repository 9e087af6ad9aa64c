"""No file is destroyed by --out, and no measurement by an interrupt or a server that dies."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from helpers import bench, eventually, tunelab, warned
from tunelab import Goal, Load, TunelabError, compare, read_runs
from tunelab.cli.destinations import check_out, save_out
from tunelab.cli.interrupts import Interrupts
from tunelab.cli.outcome import save_and_print
from tunelab.cli.summaries import comparison_as_text
from tunelab.paths import DATA
from tunelab.results.comparison import Comparison
from tunelab.results.partial import partial_run_note

LOAD = ["--input-tokens", 8, "--output-tokens", 2]
TRACE = "arrival_time,input_tokens,output_tokens\n0,8,2\n1,8,2\n"
GOAL = Goal(ttft_ms=60_000)
RESULT = Path(__file__).parent / "released/files/runs.parquet"


@pytest.fixture
def earlier(tmp_path):
    return Path(shutil.copyfile(RESULT, tmp_path / "earlier.parquet"))


def started(*words):
    """Tests may run with Ctrl-C ignored, which a child would inherit."""
    script = "import signal; signal.signal(2, signal.default_int_handler); import tunelab.__main__"
    command = [sys.executable, "-c", script, *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def hanging_from(standin, first):
    server = standin()
    server.on_request = lambda number: setattr(server, "first_s", 600 * (number >= first))
    return server


@pytest.mark.parametrize("command", ["predict --model gpt2", "bench --url {url}"])
def test_a_trace_is_not_overwritten_by_its_own_result(standin, tmp_path, command):
    (trace := tmp_path / "mine.csv").write_text(TRACE)
    server = standin()
    done = tunelab(*command.format(url=server.url).split(), "--trace", trace, "--out", trace)
    assert done.returncode == 2 and "will not be overwritten" in done.stderr
    assert trace.read_text() == TRACE and not server.paths


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("notes"), "not a result file"),
        (lambda path: path.write_bytes(RESULT.read_bytes()[:-9]), "not a result file"),
        (lambda path: shutil.copy(next(DATA.glob("recordings/*/*.parquet")), path), "a recording"),
        (os.mkfifo, "a pipe"),
        (Path.mkdir, "a folder"),
        (lambda path: path.symlink_to(path.with_name("absent")), "a link"),
        (lambda path: path.symlink_to(path), "symbolic links"),
    ],
    ids=["text", "cut off", "recording", "pipe", "folder", "broken link", "loop"],
)
def test_only_a_result_file_is_replaced(tmp_path, make, cause):
    make(out := tmp_path / "out.parquet")
    before = out.lstat()
    with pytest.raises(TunelabError, match=cause):
        save_out(out, list(read_runs(RESULT)))
    if cause != "a link":  # in Python, a link may name a file that is yet to be written
        with pytest.raises(TunelabError, match=cause):
            read_runs(RESULT).save(out)
    assert (out.lstat().st_ino, out.lstat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_terminal_is_refused():
    descriptors = os.openpty()
    with pytest.raises(TunelabError, match="a device"):
        check_out(Path(os.ttyname(descriptors[1])))
    for descriptor in descriptors:
        os.close(descriptor)


def test_a_link_is_followed_to_a_result_and_to_nothing_else(standin, earlier, tmp_path):
    (link := tmp_path / "latest").symlink_to(earlier.name)
    earlier.chmod(0o600)
    save_out(link, [bench(standin(), requests=3)])
    assert link.is_symlink() and len(read_runs(earlier)[0].table) == 3
    assert earlier.stat().st_mode & 0o777 == 0o600
    earlier.write_text(TRACE)
    with pytest.raises(TunelabError, match="not a result file"):
        check_out(link)


def test_an_empty_file_and_the_home_folder_take_results(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "empty").touch()
    save_out(Path("~/empty"), list(read_runs(RESULT)))
    assert len(read_runs(tmp_path / "empty")) == 1


def test_failures_do_not_replace_good_results(standin, earlier):
    done = tunelab("bench", "--url", standin(fault="http").url, *LOAD, "--requests", 2,
                   "--out", earlier, "--json")  # fmt: skip
    assert (done.returncode, json.loads(done.stdout)["failed"]) == (1, 2)
    assert "keeps its earlier results" in done.stderr
    assert earlier.read_bytes() == RESULT.read_bytes()


def test_a_save_that_fails_still_prints(tmp_path, capsys):
    (out := tmp_path / "appeared meanwhile").write_text("notes")
    with pytest.raises(TunelabError):
        save_and_print(list(read_runs(RESULT)), out, lambda: "figures")
    assert capsys.readouterr().out == "figures\n"


def test_a_closed_pipe_loses_nothing(standin, earlier):
    with started("bench", "--url", standin().url, *LOAD, "--requests", 3, "--out", earlier) as cli:
        cli.stdout.close()
        assert cli.stderr.read() == ""
    assert len(read_runs(earlier)[0].table) == 3


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_bench_keeps_its_finished_requests(standin, earlier, stop, status):
    server = hanging_from(standin, 5)  # a warm-up and three requests finish
    cli = started("bench", "--url", server.url, *LOAD, "--requests", 9, "--concurrency", 1,
                  "--out", earlier, "--json")  # fmt: skip
    assert eventually(lambda: len(server.bodies) == 5, 120)
    cli.send_signal(stop)
    printed, said = cli.communicate(timeout=120)
    summary, beside = json.loads(printed), earlier.with_name("earlier.partial-1.parquet")
    assert (cli.returncode, summary["partial"]) == (status, True)
    assert (summary["completed"], summary["failed"]) == (3, 0)
    assert earlier.read_bytes() == RESULT.read_bytes() and str(beside) in said
    [run] = read_runs(beside)
    assert warned(run, "partial: it was interrupted after 3 of 9 requests")


def test_a_partial_result_replaces_only_another_partial_one(earlier, tmp_path):
    [whole] = read_runs(RESULT)
    partial = replace(whole, notes=(partial_run_note(7, 9),))
    for number in (1, 2):
        assert f"earlier.partial-{number}.parquet" in save_out(earlier, [partial])
    assert earlier.read_bytes() == RESULT.read_bytes()
    for runs in ([partial], [partial, partial], [whole]):
        assert save_out(tmp_path / "new", runs) is None
        assert [run.notes for run in read_runs(tmp_path / "new")] == [run.notes for run in runs]


def test_an_interrupt_before_any_reply_leaves_the_earlier_file(standin, earlier):
    server = hanging_from(standin, 2)
    cli = started("bench", "--url", server.url, *LOAD, "--requests", 1, "--out", earlier)
    assert eventually(lambda: len(server.bodies) == 2, 120)
    cli.send_signal(signal.SIGINT)
    assert "Nothing was saved" in cli.communicate(timeout=120)[1] and cli.returncode == 130
    assert earlier.read_bytes() == RESULT.read_bytes()


def test_a_second_signal_does_not_interrupt_the_save():
    with Interrupts() as interrupts:
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert interrupts.exit_status == 143


def test_an_interrupted_compare_keeps_every_run_and_gives_no_verdict(standin, earlier):
    a, b = standin(), hanging_from(standin, 6)  # in the last request of its second run
    cli = started("compare", a.url, b.url, *LOAD, "--users", 1, "--out", earlier, "--json")
    assert eventually(lambda: len(b.bodies) == 6, 120)
    cli.send_signal(signal.SIGINT)
    report = json.loads(cli.communicate(timeout=120)[0])
    assert (cli.returncode, report["verdict"], report["partial"]) == (130, "partial", True)
    assert [row["verdict"] for row in report["rows"]] == ["unclear"] * 3
    runs = read_runs(earlier.with_name("earlier.partial-1.parquet"))
    assert [(run.label, len(run.table)) for run in runs] == [("A", 2), ("B", 2), ("B", 1)]
    assert all(warned(run, "comparison is partial: 2 of 6 runs") for run in runs)
    assert Comparison(runs, GOAL).verdict == "partial"


def test_a_server_that_dies_leaves_a_partial_comparison(standin, tmp_path):
    a, b = standin(), standin()
    a.on_request = lambda number: number == 4 and b.die()  # in the second round, after B's run
    done = tunelab("compare", a.url, b.url, *LOAD, "--users", 1, "--out", tmp_path / "runs")
    assert done.returncode == 1 and f"Cannot reach {b.url}" in done.stdout
    assert "Verdict: none, as the comparison is partial" in done.stdout
    assert [run.label for run in read_runs(tmp_path / "runs")] == [*"ABBAA"]


def test_a_run_is_shown_even_if_the_other_server_never_ran(standin):
    a, b = standin(), standin()
    a.on_request = lambda number: number == 1 and b.die()
    result = compare(a.url, b.url, Load(8, 2), users=[1], goal=GOAL, progress=False)
    assert result.verdict == "partial" and result.table.empty
    assert "2 completed" in comparison_as_text(result)

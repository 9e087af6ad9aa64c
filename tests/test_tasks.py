"""Each task passes its solution, and fails both its starting point and a tempting answer."""

import re
import tomllib

import nbformat
import pytest

from tunelab import Load, Task, TunelabError
from tunelab.course.lessons import find_lessons
from tunelab.paths import DATA

TASKS = tomllib.loads((DATA / "tasks.toml").read_text(encoding="utf-8"))
TEMPTING = {  # an answer, and the limit that it misses
    "a-rate-to-quote": ({"rate": 40, "concurrency": None}, "warnings"),
    "stay-on-v0": ({"enable_prefix_caching": True}, "max_itl_ms"),
    "no-frozen-replies": ({"max_num_seqs": 40}, "preemptions"),
    "chats-and-documents": ({"max_num_batched_tokens": 128}, "median_ttft_ms"),
    "eight-gpus": ({"tensor_parallel_size": 1, "data_parallel_size": 8}, "output_throughput"),
    "a-quick-step": ({"max_num_seqs": 100}, "output_throughput"),
    "beat-the-search": ({"max_num_batched_tokens": 512}, "p95_ttft_ms"),
    "make-a-headline": ({"input_tokens": 4000, "prefix_tokens": 3900}, "output_throughput"),
    "where-fp8-pays": ({"input_tokens": 30_000}, "median_tpot_ms"),
    "long-replies": ({"max_num_seqs": 16}, "output_throughput"),
    "two-applications": ({"enable_prefix_caching": True}, "p99_itl_ms"),
    "enough-replicas": ({"replicas": 8}, "gpus"),
    "a-short-system-prompt": ({"block_size": 128}, "prefix_cache_hit_rate"),
    "thirty-users-of-experts": ({"max_num_seqs": 8}, "output_throughput"),
    "where-drafts-lose": ({"input_tokens": 4000, "concurrency": 256}, "median_tpot_ms"),
    "hits-without-gpus": ({"router": "prefix", "kv_offloading_size": 32}, "p95_ttft_ms"),
}


def task_cell(path):
    cells = nbformat.read(path, 4).cells
    found = [cell.source for cell in cells if cell.source.startswith("task = Task(")]
    return found[0] if found else None


def test_every_lesson_from_02_has_a_task_of_its_own_or_the_missions():
    lessons = [each for each in find_lessons()[2:] if "Mission(" not in each.read_text("utf-8")]
    names = [re.search(r'Task\("(.+)"\)', task_cell(each))[1] for each in lessons]
    assert names == list(TASKS) == list(TEMPTING)


@pytest.mark.parametrize("lesson", [*filter(task_cell, find_lessons())], ids=lambda p: p.stem[:2])
def test_it_fails_as_given_and_passes_solved(lesson, capsys):
    exec(task_cell(lesson), {"Task": Task})
    assert "\nNot yet [simulated" in capsys.readouterr().out
    exec(task_cell(lesson.parent / "solutions" / lesson.name), {"Task": Task})
    assert "\nDone [simulated" in capsys.readouterr().out


@pytest.mark.parametrize("name", TEMPTING)
def test_a_tempting_answer_is_told_what_it_misses(name, capsys):
    task, (changes, missed) = Task(name), TEMPTING[name]
    task.mark(getattr(task, TASKS[name]["chooses"]).replace(**changes))
    printed = capsys.readouterr().out
    assert "\nNot yet" in printed and f"Missed: {missed}" in printed
    task.hint()
    assert re.fullmatch(r"Hint: .{20,}\n", capsys.readouterr().out)


def test_an_answer_may_not_change_the_question():
    task = Task("no-frozen-replies")
    with pytest.raises(TunelabError, match="fixes kv_cache_memory_bytes"):
        task.mark(task.server.replace(kv_cache_memory_bytes=2**35))
    for wrong in (Load(1, 1), 39, None):
        with pytest.raises(TunelabError, match=r"task\.server\.replace\(max_num_seqs"):
            task.mark(wrong)
    with pytest.raises(TunelabError, match="no-frozen-replies"):
        Task("frozen")

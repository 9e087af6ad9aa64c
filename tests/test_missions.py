"""Each mission is won by its good answer and not without thought, and plays as its page says."""

import json
import re
import sys

import pytest

from helpers import python
from tunelab import Mission, TunelabError
from tunelab.missions.audit import flaws, largest
from tunelab.missions.grading import AUDITED_DAY, Try, graded, standard_of
from tunelab.missions.mission_files import read_mission, shipped
from tunelab.missions.simulated import simulated
from tunelab.missions.situation import LEVELS
from tunelab.paths import COURSE
from tunelab.triage.sources import read_sources

NAMES = list(shipped())
EXAMPLE = re.search(r"(?s)```toml\n(.*?)```", (COURSE / "docs/missions.md").read_text("utf-8"))[1]
SERVE = "vllm serve Qwen/Qwen2.5-1.5B-Instruct --max-model-len 4096"


@pytest.fixture(autouse=True)
def progress(monkeypatch, tmp_path):
    monkeypatch.setenv("TUNELAB_PROGRESS", str(tmp_path / "progress"))
    return tmp_path / "progress"


@pytest.fixture
def file(tmp_path):
    """The manual's example, with less traffic."""
    (path := tmp_path / "ticket-desk.toml").write_text(f"seconds = 4\n{EXAMPLE}")
    return path


@pytest.mark.parametrize("name", NAMES)
def test_the_answer_passes_and_nothing_the_tempting_fix_and_the_largest_flags_do_not(name):
    assert list(flaws(read_mission(name))) == []


@pytest.mark.parametrize("name", NAMES)
def test_the_answer_passes_on_other_seeds_and_every_knob_at_its_maximum_does_not(name):
    """benchmarks/mission_tries.py audits these seeds in full."""
    for seed in (1, 2 + NAMES.index(name) % 2):
        situation = read_mission(name, seed)
        standard, answer = standard_of(situation), situation.answer
        assert standard.passes(Try(answer, simulated(situation, answer, AUDITED_DAY)))
    pool = situation.running.connections and 10_000
    everything = largest(situation).but(replicas=situation.most_gpus, connections=pool)
    assert not standard.passes(graded(situation, standard, everything))


def test_the_missions_go_from_easy_to_hard_and_cover_the_causes():
    situations = [read_mission(name) for name in NAMES]
    levels = [LEVELS.index(each.level) for each in situations]
    assert len(situations) >= 10 and levels == sorted(levels) and len(set(levels)) == 3
    assert {cause for each in situations for cause in each.causes} >= {
        *("kv_cache", "sequence_limit", "long_prefills", "eager", "prefix_misses"),
        *("low_acceptance", "client_limit", "overload", "bandwidth"),
    }
    assert any(len(each.causes) == 2 for each in situations)
    assert all(name in Mission.catalogue() for name in NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_seed_varies_more_than_the_arrivals(name):
    situations = [read_mission(name, seed) for seed in range(4)]
    assert len({(each.running, *each.traffic.values()) for each in situations}) == 4


def test_the_manuals_example_has_no_flaw_and_an_audit_finds_one(file):
    file.write_text(EXAMPLE)
    assert Mission(file, 1).audit() == "No flaw found."
    file.write_text(f"seconds = 4\n{EXAMPLE.replace('margin = 1.5', 'ms = 500')}")
    assert "Doing nothing passes" in Mission(file).audit()


def test_a_game_from_the_brief_to_the_debrief(file):
    mission = Mission(file)
    assert "MISSED" in repr(mission) and mission.command in repr(mission)
    assert "Hint 2" not in mission.hint() and "`--enforce-eager` do?" in mission.hint()
    with pytest.raises(TunelabError, match="comes after"):
        mission.debrief()
    assert "It misses the goal" in mission.try_out(f"{SERVE} --enforce-eager --max-num-seqs 2")
    assert "It meets the goal, on 1 GPU" in (second := mission.try_out(SERVE))
    assert "'max_num_seqs': 2" in mission.log(1) and "max_num_seqs" not in mission.log()
    assert mission.try_out(f"{SERVE}  --port 9000") == second and "Tries left: 2 of 4" in second
    assert mission.submit().startswith("Passed")
    debrief = mission.debrief()
    for words in ("eager:", "far above", "try 2", "good answer", "2 hints", "08_tune"):
        assert words in debrief
    with pytest.raises(TunelabError, match="You have submitted"):
        mission.submit(1)


def test_the_grade_is_on_fresh_traffic_and_counts_gpus(file):
    mission = Mission(file)
    tried = mission.try_out(SERVE, replicas=2)
    grade = mission.submit()
    assert "meets the goal" in tried and "Goal: met" in grade
    assert grade.startswith("Not passed") and "too high" in grade
    situation = read_mission(file)
    days = [situation.load(situation.running, day) for day in (0, 1)]
    assert days[0] != days[1]


def test_tries_run_out(file):
    mission = Mission(file)
    assert "No figure moved" in mission.try_out(f"{mission.command} --enable-prefix-caching")
    for limit in (1, 2, 3):
        assert "No figure moved" not in mission.try_out(f"{SERVE} -O0 --max-num-seqs {limit}")
    with pytest.raises(TunelabError, match="No tries are left"):
        mission.try_out(SERVE)
    assert mission.submit(SERVE).startswith("Passed")


def test_every_page_of_simulated_evidence_says_so(file):
    mission = Mission(file)
    pages = [repr(mission), mission.log(), mission.metrics(), mission.client()]
    pages += [mission.try_out(SERVE), mission.log(1), mission.submit()]
    assert all("[simulated: " in page for page in pages) and "simulated" in mission.debrief()
    lines = mission.log().split("\n\n")[1].splitlines()
    assert len(lines) > 5 and all(line.startswith("SIMULATED ") for line in lines)
    (log := file.with_name("server.log")).write_text(mission.log())
    with pytest.raises(TunelabError, match="simulated log"):
        read_sources([str(log)], 0)


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("law-firm", {"command": SERVE}, "The model stays"),
        ("law-firm", {"command": "--max-num-seqs 4"}, "whole command"),
        ("law-firm", {"command": "{} --max-model-len 2048"}, "turn users away"),
        ("law-firm", {"command": "{} --quantization fp8"}, "nobody has evaluated"),
        ("law-firm", {"command": "{} --max-num-sqs 4"}, "Did you mean --max-num-seqs"),
        ("law-firm", {"command": "{} --config absent.yaml"}, "absent.yaml"),
        ("law-firm", {"replicas": 5}, "4 are to be had"),
        ("law-firm", {}, "running now"),
        ("newsroom", {"command": "{} --kv-cache-memory-bytes 20G"}, "other services"),
        ("help-desk", {"prompt": ["question"]}, "every section"),
        ("help-desk", {"command": "{} --stream-interval 20"}, "No recording has --stream-int"),
    ],
)
def test_a_try_that_escapes_the_problem_is_refused_and_costs_nothing(
    name, change, reason, progress
):
    mission = Mission(name)
    change = change | {"command": change.get("command", "{}").format(mission.command)}
    with pytest.raises(TunelabError, match=f"(?s){reason}.*cost no try"):
        mission.try_out(**change)
    assert not progress.exists()


def test_a_flag_that_no_recording_has_may_be_given_its_default(file):
    mission = Mission(file)
    mission.try_out(f"{SERVE} --stream-interval 1")
    assert "Tries left: 3 of 4" in repr(mission)


def test_progress_survives_a_restart_and_holds_no_key(file, progress):
    first = Mission(file)
    first.hint()
    report = first.try_out(f"HF_TOKEN=hf_secret {SERVE} --api-key secret")
    again = Mission(file)
    assert "Tries left: 3 of 4. Hints taken: 1 of 2" in repr(again)
    assert again.try_out(SERVE) == report and again.metrics(1) == first.metrics(1)
    assert all("secret" not in path.read_text() for path in progress.iterdir())
    assert "Tries left: 4 of 4" in repr(Mission(file, seed=1))
    again.restart()
    assert "Tries left: 4 of 4" in repr(first)


@pytest.mark.parametrize(
    "damage",
    [lambda t: t[:100], lambda t: "", lambda t: "[]", lambda t: t.replace("4096", "4097")],
    ids=["cut off", "empty", "other JSON", "one digit"],
)
def test_a_damaged_file_loses_nothing(file, progress, damage):
    report = Mission(file).try_out(SERVE)
    copy, saved = sorted(progress.iterdir())
    saved.write_text(damaged := damage(saved.read_text()))
    assert Mission(file).try_out(SERVE) == report
    copy.write_text(damaged)
    with pytest.raises(TunelabError, match="damaged, and so is its copy"):
        Mission(file)
    assert saved.read_text() == copy.read_text() == damaged


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", " \t\n\n").encode(),
    ],
    ids=["CRLF", "BOM", "spaces"],
)
def test_a_file_as_people_save_it_is_the_same_mission(file, saved):
    clean = read_mission(file)
    file.write_bytes(saved(file.read_text()))
    assert read_mission(file) == clean


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("level", "levle", "needs `level`"),
        ("[goal.customers]", "[goal.costumers]", "one of 'customers'"),
        ("ttft =", "ttfb =", "has `ttfb`"),
        ("{ ms = 500 }", "500", "as in { ms = 500 }"),
        ('"$rate"', '"$pace"', r"\$pace is not in"),
        ("[4, 6, 5]", "[4, 6]", "one length"),
        ("[4, 6, 5]", "[40000, 6, 5]", "500,000 tokens at most"),
        ('"eager"', '"slowness"', "A cause must be"),
        ("replicas = 2", "replicas = 20", r"\[tempting\] is refused"),
        ('"easy"', "easy", "line 3"),
        ("title", "#" * 100_000, "100,000 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_file_is_named(file, old, new, reason):
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(TunelabError, match=f"ticket-desk.toml cannot be played: .*{reason}"):
        Mission(file)


def test_a_whole_game_needs_only_the_standard_library_and_packaging(file):
    code = f"""
import json, sys
before = set(sys.modules)
from tunelab import Mission
Mission("homework-club", target="simulated").log()
mission = Mission({str(file)!r})
mission.log(), mission.metrics(), mission.client(), mission.hint(), mission.try_out({SERVE!r})
mission.submit(), mission.debrief()
print(json.dumps([name.partition(".")[0] for name in set(sys.modules) - before]))"""
    with python(code) as process:
        loaded = set(json.loads(process.stdout.read()))
    assert {n for n in loaded - sys.stdlib_module_names if n[0] != "_"} == {"tunelab", "packaging"}

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import tunelab
from tunelab import Lab, Load, Server, TunelabError, simulate
from tunelab.ledger.entries import entries, sweeps
from tunelab.ledger.page import as_page, as_table
from tunelab.ledger.report import as_text
from tunelab.ledger.sources import MAX_BYTES, read_source, shipped
from tunelab.ledger.verdict import verdict
from tunelab.paths import DATA

ROOT = DATA.parent
EXAMPLE = re.search(r"```toml\n(.*?)```", (ROOT / "docs/claims.md").read_text(), re.S)[1]
ON_TWO_GPUS = EXAMPLE.replace(
    "[claims.test]", 'untestable = "We have one."\n[claims.simulation]\ngpu = "a100"'
).replace("8192 }", "8192, tensor_parallel_size = 2 }")
SMALL = (
    EXAMPLE.replace("llama-3.1-8b", "qwen2.5-0.5b")
    .replace("[16,", "[2,")
    .replace("512, output_tokens = 128", "8, output_tokens = 2")
)


@pytest.fixture
def claim(tmp_path):
    def write(text=EXAMPLE, encoding="utf-8"):
        (path := tmp_path / "claim.toml").write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize(
    ("published", "ours", "as_stated", "ratios", "expected"),
    [
        ([100, 200], [110, 180], True, False, "reproduced"),
        ([100, 200], [111, 200], True, False, "same shape"),
        ([100, 200], [100, 200], False, False, "same shape"),
        ([100, 200, 400], [300, 600, 1200], False, False, "same shape"),
        ([100, 200, 400], [300, 290, 1200], False, False, "not reproduced"),
        ([1.2, 3, 10], [1.2, 2, 3], False, True, "same shape"),
        ([1.2, 3, 10], [1.2, 1.9, 3], False, True, "not reproduced"),
        ([1.2, 3, 10], [0.99, 3, 10], False, True, "not reproduced"),
        ([6], [9.1], True, False, "not reproduced"),
        ([7000], [-500], False, False, "not reproduced"),
    ],
)
def test_the_rule(published, ours, as_stated, ratios, expected):
    assert verdict(published, ours, as_stated=as_stated, ratios=ratios) == expected


@given(st.lists(st.floats(0.01, 1e6), min_size=1, max_size=8), st.booleans())
def test_an_assumed_workload_caps_even_a_perfect_match(values, ratios):
    assert verdict(values, values, as_stated=False, ratios=ratios) == "same shape"


def test_a_new_claim_takes_only_a_file(claim):
    (entry,) = json.loads(tunelab("ledger", claim(), "--json").stdout)
    runs = Lab().sweep(Server("llama-3.1-8b", max_model_len=8192), Load(512, 128, concurrency=16))
    expected = runs.interval("output_throughput").iloc[0]
    point = entry["points"][1]
    assert [point[k] for k in ("ours", "low", "high")] == pytest.approx(list(expected[:3]))
    assert (entry["verdict"], entry["origin"]) == ("same shape", "recorded")
    assert "Random weights" in entry["differences"]


@pytest.mark.parametrize(("gpu", "expected"), [("H100", "reproduced"), ("2 x H100", "same shape")])
def test_reproduced_needs_the_stated_hardware(claim, gpu, expected):
    ours = [round(point.ours) for point in entries([claim()])[0].points]
    text = EXAMPLE.replace("110", str(ours[0])).replace("1400", str(ours[1]))
    text = re.sub("assumed.*", "", text).replace('gpu = "H100"', f'gpu = "{gpu}"')
    assert entries([claim(text)])[0].verdict == expected


def test_a_claim_with_no_recording_is_never_simulated(claim):
    (entry,) = entries([claim(EXAMPLE.replace("[16,", "[17,"))])
    assert entry.awaits_recording and entry.verdict == "not testable here"
    assert {(point.ours, point.simulated) for point in entry.points} == {(None, None)}


def test_a_file_saved_on_windows_reads_the_same(claim):
    assert entries([claim(EXAMPLE.replace("\n", "\r\n"), "utf-8-sig")]) == entries([claim()])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('values = "speed"', 'values = "sped"', "names 'sped', and the columns are users, speed"),
        ("[16, 1400]", "[16]", "row 2 has 1 cells for 2 columns"),
        ("1400", '"1,400"', "needs numbers above 0 in speed"),
        ("1400", "nan", "rows 2 2"),
        ("https://example.com/post", "javascript:alert(1)", "source"),
        ("max_model_len", "max_len", "max_len"),
        ('key = "output_throughput"', 'key = "speed"', "No metric is called 'speed'"),
        ("publisher =", "publisher", "is not TOML"),
        ("# made up", "#" * MAX_BYTES, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_file_names_its_fault(claim, old, new, message):
    with pytest.raises(TunelabError, match=message):
        entries([claim(EXAMPLE.replace(old, new))])


def test_a_claims_text_stays_text_on_the_page(claim):
    page = as_page(entries([claim(EXAMPLE.replace("Throughput by users", "<b>a</b> | [x](y)"))]))
    assert r"\<b\>a\</b\> \| \[x\](y)" in page


def test_the_page_gives_a_sources_set_up_once_and_each_claims_own_in_a_note():
    modal, cache = (entries([shipped()[n]]) for n in ("modal-v1-against-v0", "vllm-fp8-kv-cache"))
    page = as_page(modal)
    assert page.count("Not stated: ") == page.count("Both engines are of one release") == 1
    assert page.count("(one run)") == len(modal)
    page = as_page(cache)
    (mark,) = re.findall(r"^(\d)\. Differences: 8 requests", page, re.M)
    marked = [row for row in page.splitlines() if re.search(rf"\b{mark} \|$", row)]
    assert [row.partition(" of ")[0] for row in marked] == ["| Throughput", "| Median ITL"]


def test_a_simulated_value_is_the_simulators_and_earns_no_verdict(claim):
    load = Load(512, 128, concurrency=16)
    server = Server("llama-3.1-8b", max_model_len=8192, tensor_parallel_size=2)
    expected = simulate(server, load, gpu="a100").summary()["output_throughput"]
    path = claim(ON_TWO_GPUS.replace("1400", str(expected)))  # even a perfect match
    (entry,) = json.loads(tunelab("ledger", path, "--json").stdout)
    assert entry["points"][1]["simulated"] == pytest.approx(expected)
    assert (entry["verdict"], entry["origin"]) == ("not testable here", None)
    assert [point["ours"] for point in entry["points"]] == [None, None]
    assert entry["simulated_with"][0].startswith("simulated: 2 x A100")
    found = entries([path])
    assert "| simulated: " in as_page(found) and ", simulated " in "".join(as_text(found))


def test_a_point_that_the_simulator_refuses_leaves_the_others(claim):
    text = ON_TWO_GPUS.replace("input_tokens = 512", 'input_tokens = "{users}"')
    (entry,) = entries([claim(text.replace("[16,", "[9000,"))])
    assert entry.points[0].simulated and entry.points[1].simulated is None
    assert "8192" in entry.not_simulated[0].replace(",", "")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('gpu = "a100"', "", "A simulation needs a `gpu`"),
        ('gpu = "a100"', 'gpu = "a10000"', "No GPU is called 'a10000'"),
        ('untestable = "We have one."', "test = {}", "takes no `simulation`"),
        ('untestable = "', 'lesson = "99"\nuntestable = "', "names lesson '99'"),
        ('concurrency = "{users}" }', "requests = 4 }\nrounds = 2", "`rounds` needs a load"),
    ],
)
def test_a_faulty_simulation_names_its_fault(claim, old, new, message):
    with pytest.raises(TunelabError, match=message):
        entries([claim(ON_TWO_GPUS.replace(old, new))])


def test_cases_and_rounds_shape_each_points_load(claim):
    text = EXAMPLE.replace('"speed"]', '"speed", "kind"]').replace("110]", '110, "short"]')
    text = text.replace("1400]", '1400, "long"]')
    text += 'rounds = 5\ncases."long".load = { input_tokens = 4000 }\n'
    ((short, long),) = sweeps(claim(text))
    assert short.load == Load(512, 128, concurrency=1, requests=5)
    assert long.load == Load(4000, 128, concurrency=16, requests=80)


@pytest.mark.parametrize(("card", "origin"), [("h100", "recorded"), ("h200", None)])
def test_a_claim_that_names_its_card_is_judged_on_no_other(claim, card, origin):
    (entry,) = entries([claim(f'{EXAMPLE}gpu = "{card}"\n')])
    assert (entry.origin, entry.awaits_recording) == (origin, not origin)


def test_a_claim_is_recorded_only_on_its_own_card(stub, claim, tmp_path, monkeypatch):
    path, kept = claim(f'{SMALL}gpu = "h200"\n'), tmp_path / "kept"
    monkeypatch.setenv("TUNELAB_RECORDINGS", str(kept))
    for flags in ([], ["--dry-run"]):
        assert "2 to record only on the H200" in tunelab("record", path, *flags).stdout
    assert stub.starts() == [] and "not recorded yet" in tunelab("ledger", path).stdout
    stub.gpus(1, "NVIDIA H200", 143771, 9.0)
    assert "Recorded 2 experiments" in tunelab("record", path).stdout
    assert entries([path])[0].provenance[0].startswith("recorded: H200")
    stub.gpus(1, "NVIDIA L4", 23034, 8.9)
    assert "Every experiment has a recording" in tunelab("record", path).stdout


def test_a_claim_is_not_judged_on_points_from_two_cards(stub, claim, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNELAB_RECORDINGS", str(tmp_path / "kept"))
    for users in (1, 2):
        alone = SMALL.replace('at = ["users"]', f"where = {{ users = {users} }}")
        assert "Recorded 1 experiments" in tunelab("record", claim(alone)).stdout
        stub.gpus(1, "NVIDIA L4", 23034, 8.9)
    assert entries([claim(SMALL)])[0].awaits_recording


@pytest.mark.parametrize("card", ["H100 80GB HBM3", "H200"])
def test_each_card_has_15_recent_points_over_three_models(card):
    points, models = 0, set()
    for path in shipped().values():
        its = [each for sweep in sweeps(path) for each in sweep if each.gpu == card]
        if its and all(each.server.vllm_version == "current" for each in its):
            points += sum(len(entry.points) for entry in entries([path]))
            models |= {each.server.shape for each in its}
    assert points >= 15 and len(models) >= 3
    assert any(model.active_parameters < model.parameters for model in models)


@pytest.mark.parametrize("name", shipped())
def test_every_published_row_is_in_a_claim(name):
    source = read_source(shipped()[name])
    wheres = [where for claim in source.claims for where in (claim.where, claim.where | claim.over)]
    used = [row for where in wheres for row in source.select(where)]
    assert [row for row in source.select({}) if row not in used] == []


@pytest.fixture(scope="module")
def found():
    return entries(shipped().values())


def test_every_claim_links_to_a_lesson_and_the_untestable_come_last(found):
    assert all((ROOT / "notebooks" / entry.lesson).is_file() for entry in found)
    page = as_page(found)
    mentions = page.lower().count("[lesson ")  # in the notes and the reasons
    assert page.count("](../notebooks/") == len(found) + mentions
    assert mentions and "(lesson " not in page
    last = page.partition("## Not testable here")[2]
    untestable = [entry for entry in found if not (entry.origin or entry.awaits_recording)]
    assert "\n#" not in last and last.count("\n| ") == len(untestable) + 2


def test_every_point_by_number_of_gpus_has_a_simulated_value(found):
    several = [
        entry
        for entry in found
        if "tensor_parallel_size" in entry.points[0].at
        or re.search(r"on (\d|two) GPUs", entry.claim)
    ]
    assert several and several == [entry for entry in found if entry.simulated_with]
    assert [entry.not_simulated for entry in several if entry.not_simulated] == []


def test_the_page_and_the_readme_are_up_to_date(found):
    assert (ROOT / "docs/ledger.md").read_text() == as_page(found), "run `make ledger`"
    assert as_table(found) in (ROOT / "README.md").read_text()

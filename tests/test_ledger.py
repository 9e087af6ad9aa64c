import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import tunelab
from tunelab import Lab, Load, Server, TunelabError
from tunelab.ledger.entries import entries
from tunelab.ledger.report import as_page, as_table
from tunelab.ledger.sources import MAX_BYTES, read_source, shipped
from tunelab.ledger.verdict import verdict
from tunelab.paths import DATA

ROOT = DATA.parent
EXAMPLE = re.search(r"```toml\n(.*?)```", (ROOT / "docs/claims.md").read_text(), re.S)[1]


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
    assert [point.ours for point in entry.points] == [None, None]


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


def test_the_page_gives_a_sources_set_up_once_and_our_differences_for_every_claim(claim):
    modal = entries([shipped()["modal-v1-against-v0"]])
    page = as_page([*modal, *entries([claim()])])
    assert page.count("- Not stated: ") == 2 and "- Set-up: Llama-3.1-8B on one H100" in page
    assert page.count("- Set-up: as above") == len(modal) - 1
    assert page.count("| Ours (one run) |") == page.count("(one run)") == len(modal)
    assert all("- Differences: " in part for part in page.split("### ")[1 : len(modal) + 1])


@pytest.mark.parametrize("name", shipped())
def test_every_published_row_is_in_a_claim(name):
    source = read_source(shipped()[name])
    wheres = [where for claim in source.claims for where in (claim.where, claim.where | claim.over)]
    used = [row for where in wheres for row in source.select(where)]
    assert [row for row in source.select({}) if row not in used] == []


def test_the_page_and_the_readme_are_up_to_date():
    found = entries(shipped().values())
    assert (ROOT / "docs/ledger.md").read_text() == as_page(found), "run `make ledger`"
    assert as_table(found) in (ROOT / "README.md").read_text()

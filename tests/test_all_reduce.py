"""The all-reduce's time, and its fit to published measurements."""

import runpy
import tomllib
from dataclasses import astuple, replace

import pytest

from tunelab.paths import COURSE
from tunelab.simulator.all_reduce import LINKS, Link, all_reduce, over
from tunelab.specs.gpus import built_in_gpus, find_gpu

FIT = runpy.run_path(COURSE / "benchmarks/all_reduce_fit.py")
GIB = 2**30


def test_the_quicker_of_the_two_ways_applies():
    link = Link(3, 0.5, 20, 1, latency_exponent=1, crowding_exponent=0)
    among_four = over(link, peak_gb_s=100, ranks=4)  # each sends 1.5 times the message
    assert among_four.seconds(100_000) == pytest.approx((9 + 3) / 1e6)
    assert among_four.seconds(100_000_000) == pytest.approx((60 + 1500) / 1e6)


@pytest.mark.parametrize("gpu", built_in_gpus().values(), ids=built_in_gpus())
def test_time_grows_with_the_message_and_never_beats_the_link(gpu):
    assert all_reduce(gpu, 1).seconds(GIB) == 0
    sizes = [2**power for power in range(8, 31)]
    for ranks in (2, 3, 4, 8, 16):
        times = list(map(all_reduce(gpu, ranks).seconds, sizes))
        assert times == sorted(set(times))
        per_byte = 2 * (ranks - 1) / ranks / (gpu.link_gb_s * 1e9)
        assert all(time > size * per_byte for time, size in zip(times, sizes, strict=True))


def test_only_the_cards_and_counts_of_the_data_are_measured():
    measured = {key for key, gpu in built_in_gpus().items() if all_reduce(gpu, 8).measured}
    assert measured == {"h100", "h200", "a100", "b200", "l40s"}
    assert not all_reduce(find_gpu("h100"), 16).measured


def test_a_card_borrows_from_its_kind_of_link_with_its_own_peak():
    b200, b300, l40s, pcie5 = (
        all_reduce(find_gpu(name), 4) for name in ("b200", "b300", "l40s", "h100-pcie")
    )
    assert b300 == replace(b200, measured=False)
    assert pcie5.seconds(0) == l40s.seconds(0)
    assert pcie5.seconds(GIB) == pytest.approx(l40s.seconds(GIB) / 2, rel=0.001)


def test_two_amd_cards_have_one_link_between_them():
    two, eight = (all_reduce(find_gpu("mi300x"), ranks).seconds(GIB) for ranks in (2, 8))
    assert two / eight == pytest.approx(7 / 1.75, rel=0.03)


def test_the_fit_recovers_a_made_up_link_and_never_sees_held_out_rows(tmp_path):
    truth, lines = Link(4, 0.3, 25, 0.7, 0.2, 0.1), [",".join(FIT["COLUMNS"])]
    for device in ("H100", "H200"):
        for ranks in (2, 4, 8):
            for power in range(7, 30):
                ms = 1000 * over(truth, 450, ranks).seconds(2 * 2**power)
                spoiled = device == "H200" or power % 2 == 0
                lines.append(f"{device},{ranks},{2**power},{2 * ms if spoiled else ms}")
    (tmp_path / "times.csv").write_text("\n".join(lines))
    rows = FIT["read"](tmp_path / "times.csv")
    links = FIT["fit"](rows)
    assert astuple(links[450]) == pytest.approx(astuple(truth))
    assert FIT["held_out_errors"](links, rows)["H200"] == pytest.approx(50)


def test_the_shipped_constants_and_their_stated_error_come_from_the_data(samples):
    rows = FIT["read"](samples / "all_reduce.csv")
    links = FIT["fit"](rows)
    # Times are compared, as a constant that no time depends on is left where the solver stops.
    for kind in tomllib.loads(LINKS.read_text()).values():
        speed, shipped = kind["link_gb_s"], Link(**kind["constants"])
        its = rows[rows.link_gb_s == speed]
        assert kind["gpus"] == sorted(set(its.gpu))
        assert FIT["ratios"](shipped, its) == pytest.approx(FIT["ratios"](links[speed], its), 0.01)
    assert FIT["report"](FIT["held_out_errors"](links, rows)) in FIT["PAGE"].read_text()

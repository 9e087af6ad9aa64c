from dataclasses import replace

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from tunelab import Lab, Load, Server, plot

SERVER = Server("llama-3.1-8b", max_model_len=8192)


@pytest.fixture(autouse=True)
def closes_figures():
    yield
    plt.close("all")


def recorded(repeats=1):
    return Lab("recorded").sweep(SERVER, Load(512, 128), concurrency=[1, 16], repeats=repeats)


@pytest.mark.parametrize("scale", [0.1, 10])
@pytest.mark.parametrize("published_first", [True, False])
def test_a_shared_axis_holds_both_a_published_table_and_our_runs(scale, published_first):
    runs = recorded()
    ours = [run.summary()["output_throughput"] for run in runs]
    table = pd.DataFrame({"concurrency": [1, 16], "speed": [scale * y for y in ours], "by": "x"})
    table.attrs["origin"] = "made up"
    left, right = plot.panels(sharey=True)
    draws = [
        lambda: plot.published(table, "concurrency", "speed", by="by", ax=left),
        lambda: plot.sweep(runs, "concurrency", "output_throughput", ax=right),
    ]
    for draw in draws if published_first else reversed(draws):
        draw()
    low, high = left.get_ylim()
    assert low == 0 and high > max(*ours, *table.speed)


@pytest.mark.parametrize(("repeats", "has_intervals"), [(1, False), (3, True)])
def test_bars_have_error_bars_only_from_repeats(repeats, has_intervals):
    ax = plot.bars(recorded(repeats), "output_throughput")
    assert (ax.containers[-1].errorbar is not None) == has_intervals


def test_a_run_without_server_metrics_keeps_its_throughput_over_time():
    run = recorded()[1]
    blind = replace(run, metrics=pd.DataFrame(), label="behind a proxy")
    (alone,) = plot.over_time([blind])
    rate, cache, *_ = plot.over_time([run, blind])
    assert (len(alone.patches), len(rate.patches), len(cache.lines)) == (1, 2, 1)
    for ax in (alone, rate):
        assert "from /metrics for: behind a proxy." in ax.figure.get_supxlabel()

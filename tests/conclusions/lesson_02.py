from datetime import datetime

from scipy.special import stdtrit

from tunelab import Lab, Load, Server, tables
from tunelab.releases.release import Release


def conclusions(says, near, lesson):
    recorded = lesson.busiest.provenance.settings.vllm_version
    says(f"The figures here are of vLLM {recorded}", recorded == Release("current").version)
    first, *others = lesson.cold[0].requests.ttft_ms
    says("about a third longer than the others", near(first / max(others), 4 / 3))
    table = lesson.table.loc["V1"]
    says("to within 2%", near(table["product"], table.index.to_numpy(), 0.02).all())
    says("about 115 requests a second", round(table.request_throughput.max()) == 115)
    open_loop(says, lesson)
    cold, *warm = (run.summary() for run in lesson.replayed)
    for run in warm:
        gain = run["output_throughput"] / cold["output_throughput"]
        says("over a third faster", 4 / 3 < gain < 1.4)
        says("75% of their prompt tokens", run["prefix_cache_hit_rate"] == 0.75)
        says("192 of our 256", run["prefix_cache_hit_rate"] == 192 / lesson.chat.input_tokens)
    says("whole blocks of 64 tokens", Release("current").traits.block_size == 64)
    percentiles(says, near, lesson)
    drift(says, lesson)
    two_clients(says, near, lesson)
    lacks = [Release(each).lacking(["--max-num-queued-reqs"]) for each in ("0.28.0", "0.29.0")]
    says("From 0.29, `--max-num-queued-reqs`", lacks[0] and not lacks[1])
    says("start more with `--api-server-count`", "--api-server-count 2" in lesson.limited.command())


def open_loop(says, lesson):
    def most_open(run):
        sent, ended = run.table.sent_s, run.table.ended_s
        return max(((sent <= time) & (ended > time)).sum() for time in sent)

    calm, unsure, overloaded = (lesson.opened.select(rate=rate) for rate in (40, 80, 140))
    says("at most 30 are ever open", 25 < max(map(most_open, calm)) <= 30)
    says("over 550 are open", min(map(most_open, overloaded)) > 550)
    says("the server keeps up", not any(run.summary()["warnings"] for run in calm))
    for runs, words in ((unsure, "too short"), (overloaded, "still growing")):
        warned = [words in " ".join(run.summary()["warnings"]) for run in runs]
        says("The warnings say the same of these two runs", all(warned))
    capped = lesson.capped.summary("median_tpot_ms", "median_ttft_ms", "median_ttft_from_plan_ms")
    tpot, ttft, from_plan = capped.iloc[0, :3]
    says("in 0.3 s, and then one every 8 ms", (round(ttft, -2), round(tpot)) == (300, 8))
    says("about 2.1 s", round(from_plan, -2) == 2100)


def percentiles(says, near, lesson):
    busiest, gaps = lesson.busiest.summary(), lesson.busiest.itl_ms()
    says("Most gaps are near 11 ms", near(gaps, 11, 0.25).mean() > 2 / 3)
    says("A second group is near 190 ms", near(gaps[gaps > 50], 190, 0.15).mean() > 3 / 4)
    says("about 16 times the median", round(busiest["p99_itl_ms"] / busiest["median_itl_ms"]) == 16)
    says("the mean lies in neither group", near(gaps, gaps.mean(), 0.25).mean() < 0.05)
    says("tens of thousands of gaps", 20_000 < len(gaps) < 100_000)
    says("more than five times smaller", busiest["p99_itl_ms"] > 5 * busiest["p99_tpot_ms"])
    t = stdtrit([2, 1, 4], 0.975).round(1).tolist()
    says("4.3 for three runs, 12.7 for two and 2.8 for five", t == [4.3, 12.7, 2.8])


def drift(says, lesson):
    began, ended = (runs[0].provenance for runs in (lesson.repeats, lesson.later))
    seconds = (datetime.fromisoformat(ended.date) - datetime.fromisoformat(began.date)).seconds
    same = (began.machine, began.command) == (ended.machine, ended.command)  # with its port
    says("the same running server, three minutes later", same and round(seconds / 60) == 3)
    first, later = (lesson.both[name].iloc[0] for name in ("first", "later"))
    fall = first.output_throughput - later.output_throughput
    says("Throughput is 3% lower", round(100 * fall / first.output_throughput) == 3)
    says("far outside the first interval", fall > 3 * lesson.half_width)
    says(
        "from 14 ms to 25 ms",
        (round(first.median_ttft_ms), round(later.median_ttft_ms)) == (14, 25),
    )
    says("TPOT held still", abs(later.median_tpot_ms / first.median_tpot_ms - 1) < 0.005)

    old = Server("llama-3.1-8b", engine="v1", max_model_len=8192)
    earlier = Lab("recorded").sweep(old, Load(512, 128, concurrency=1)).summary()
    rounds = tables.client_comparison().query("concurrency == 1 and client == 'tunelab'")
    moved = rounds.output_throughput.max() / earlier.output_throughput.item()
    says("one H100 server moved by 15%", round(moved, 2) == 1.15)


def two_clients(says, near, lesson):
    clients = lesson.clients.droplevel("origin")
    ours, theirs = clients.loc["tunelab"], clients.loc["vllm bench serve"]
    says("the server was equally fast", near(ours.server_e2el_ms, theirs.server_e2el_ms, 0.005))
    says("3% less throughput", round(theirs.output_throughput / ours.output_throughput, 2) == 0.97)
    extra = clients.outside_ms - ours.outside_ms
    says("about 180 ms longer", round(extra["vllm bench serve"], -1) == 180)
    says("ours lose nearly as much", 0.85 < extra["tunelab, reconnecting"] / extra.max() < 1)

def conclusions(says, near, lesson):
    def mean(name, metric, server="base"):
        return lesson.by_name[name].select(server=server).summary(metric)[metric].item()

    def changes(metric, server):
        return {name: mean(name, metric, server) / mean(name, metric) for name in lesson.by_name}

    hits = "prefix_cache_hit_rate"
    says("85% of its prompt tokens are hits", near(mean("AgentQnA", hits), 0.85, 0.01))
    says("The summaries share almost nothing", mean("DocSum", hits) < 0.05)
    uncached = changes("mean_ttft_ms", "no prefix caching")
    says("over three times as long", uncached.pop("AgentQnA") > 3)
    says("The agent needs the prefix cache", max(uncached.values()) < 1.3)
    queued = changes("mean_ttft_ms", "two at a time")
    says("over four times as long", queued.pop("ChatQnA") > 4 > max(queued.values()))
    says("to a quarter", near(changes("p99_itl_ms", "budget of 64")["DocSum"], 0.25, 0.1))
    says("doubles its TTFT", near(changes("mean_ttft_ms", "budget of 64")["DocSum"], 2, 0.1))
    table = lesson.result.table.reset_index()
    tpot, ttft = (table[table.metric == f"median_{name}_ms"] for name in ("tpot", "ttft"))
    says("It does not", lesson.result.verdict == "worse")
    says("1.7 to 2.5 times", sorted(tpot.ratio.round(1)) == [1.7, 2.5])
    says("both intervals leave out 1", (tpot.low > 1).all())
    says("cannot tell 15% from noise", (ttft.verdict == "unclear").all())
    on, off = lesson.at_full_size, lesson.no_cache
    long = ["DocSum", "SearchQnA"]
    says("Seven meet their targets on every request", (on.met == 1).sum() == 7)
    says("DocSum and SearchQnA do not", list(on.index[on.met < 1]) == long)
    short = on.output_throughput[["AudioQnA", "CodeGen", "Translation"]].mean()
    says("about half the output tokens", near(on.output_throughput[long], short / 2, 0.15).all())
    for app, run in zip(lesson.nine, lesson.full, strict=True):
        missed = run.requests[~app.goal.met(run)]
        in_burst = (missed.sent_s < 0.1) & (missed.tpot_ms < app.goal.tpot_ms)
        says("first tokens in the opening burst", in_burst.all())
    stalls = on.p99_itl_ms
    says("over 100 ms, against 13 ms", stalls[long].min() > 100 and round(stalls.ChatQnA) == 13)
    says("every request on target to 11%", round(off.met.AgentQnA, 2) == 0.11)
    speed = off.output_throughput / on.output_throughput
    says("loses over half its throughput", speed.AgentQnA < 0.5)
    says("slows everyone's tokens", off.median_tpot_ms.AgentQnA > 2 * on.median_tpot_ms.AgentQnA)
    says("Chat falls to about half", near(off.met.ChatQnA, 0.5))
    says("its mean TTFT doubles", near(off.mean_ttft_ms.ChatQnA / on.mean_ttft_ms.ChatQnA, 2, 0.15))
    says("hardly notice", near(speed.DocSum, 1, 0.1) and near(off.met.DocSum, on.met.DocSum, 0.1))
    batch_and_budget(says, near, lesson)


def batch_and_budget(says, near, lesson):
    table = lesson.by_limit.drop(columns="origin")
    base, few, chunked = (table.xs(each.label, level=1) for each in lesson.limits)
    waits = few.mean_ttft_ms / base.mean_ttft_ms
    kept = few.output_throughput / base.output_throughput
    says("Chat again loses most", waits.idxmax() == kept.idxmin() == "ChatQnA")
    says("over 25 times as long", waits.ChatQnA > 25)
    says("loses 41% of its throughput", round(kept.ChatQnA, 2) == 0.59)
    says("all three miss their targets on most requests", (few.met < 0.5).all())
    says("TPOT improves", (few.median_tpot_ms < base.median_tpot_ms).all())
    before, after = base.loc["DocSum"], chunked.loc["DocSum"]
    says("from 180 ms to 25", [round(before.p99_itl_ms), round(after.p99_itl_ms)] == [180, 25])
    says("grows by half", near(after.mean_ttft_ms / before.mean_ttft_ms, 1.5))
    says("does not show the gain", after.met <= before.met)
    first = lesson.at_full_size.output_throughput[base.index]
    says("within 5% on throughput", near(base.output_throughput, first).all())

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
        says("first tokens in the opening burst", missed_only_the_burst(app.goal, run))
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
    table = lesson.by_limit.droplevel("origin")
    servers = (lesson.today, lesson.few, lesson.chunked)
    base, few, chunked = (table.xs(each.label, level=1) for each in servers)
    says("the mean of three runs", len(lesson.each_run) == 3 * len(table))
    waits = few.mean_ttft_ms / base.mean_ttft_ms
    kept = few.output_throughput / base.output_throughput
    says("Chat again loses most", waits.idxmax() == kept.idxmin() == "ChatQnA")
    says("over 20 times as long", waits.ChatQnA > 20)
    says("loses 40% of its throughput", round(kept.ChatQnA, 2) == 0.6)
    says("all three miss their targets on most requests", (few.met < 0.5).all())
    says("TPOT improves", (few.median_tpot_ms < base.median_tpot_ms).all())
    before, after = base.loc["SearchQnA"], chunked.loc["SearchQnA"]
    says("from about 100 ms to 20", near(before.p99_itl_ms, 100) and round(after.p99_itl_ms) == 20)
    says("grows by 30%", round(after.mean_ttft_ms / before.mean_ttft_ms, 1) == 1.3)
    says("does not show the gain", after.met <= before.met)
    says("on three requests in ten", round(before.met, 1) == 0.7)
    goal = lesson.workload("SearchQnA").goal
    for run in lesson.limited["SearchQnA"].select(server="base"):
        says("they are first tokens in the opening burst", missed_only_the_burst(goal, run))


def missed_only_the_burst(goal, run):
    missed = run.requests[~goal.met(run)]
    return ((missed.sent_s < 0.1) & (missed.tpot_ms < goal.tpot_ms)).all()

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
    nine_workloads(says, near, lesson)
    prefix_cache(says, near, lesson)
    batch_and_budget(says, near, lesson)


def nine_workloads(says, near, lesson):
    table, long = lesson.at_full_size, ["DocSum", "SearchQnA"]
    says("recorded on an H200", cards(lesson.full) == cards(lesson.without) == {"H200"})
    every = [*lesson.full.values(), *lesson.without.values()]
    says("the mean of three runs", {len(runs) for runs in every} == {3})
    says("Seven meet their targets on every request", (table.met == 1).sum() == 7)
    says("DocSum and SearchQnA do not", list(table.index[table.met < 1]) == long)
    speed = table.output_throughput
    says("under half the output tokens", (speed[long] < speed.ChatQnA / 2).all())
    for name in long:
        goal = lesson.workload(name).goal
        bursts = [missed_only_the_burst(goal, run) for run in lesson.full[name]]
        says("first tokens in the opening burst", all(bursts))
    stalls = table.p99_itl_ms
    says("about 100 ms or more", near(stalls[long].min(), 100))
    says("against 10 ms for chat", round(stalls.ChatQnA) == 10)


def prefix_cache(says, near, lesson):
    servers = (lesson.gpu, lesson.uncached)
    on, off = (lesson.by_cache.xs(each.label, level="server") for each in servers)
    says("every request on target to 28%", round(off.met.AgentQnA, 2) == 0.28)
    speed = off.output_throughput / on.output_throughput
    says("loses nearly two thirds of its throughput", 1 / 3 < speed.AgentQnA < 0.37)
    says("slows everyone's tokens", off.median_tpot_ms.AgentQnA > 2 * on.median_tpot_ms.AgentQnA)
    says("falls to 60%", round(off.met.ChatQnA, 2) == 0.6)
    says("its mean TTFT doubles", near(off.mean_ttft_ms.ChatQnA / on.mean_ttft_ms.ChatQnA, 2, 0.1))
    says("hardly notices", near(speed.SearchQnA, 1) and near(off.met.SearchQnA, on.met.SearchQnA))


def batch_and_budget(says, near, lesson):
    says("from an H100", cards(lesson.limited) == {"H100 80GB HBM3"})
    servers = (lesson.usual, lesson.few, lesson.chunked)
    base, few, chunked = (lesson.by_limit.xs(each.label, level="server") for each in servers)
    says(
        "the mean of three runs", sum(map(len, lesson.limited.values())) == 3 * len(lesson.by_limit)
    )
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


def cards(by_name):
    return {run.provenance.hardware for runs in by_name.values() for run in runs}


def missed_only_the_burst(goal, run):
    missed = run.requests[~goal.met(run)]
    return ((missed.sent_s < 0.1) & (missed.tpot_ms < goal.tpot_ms)).all()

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
    says("no H100 recording yet", not lesson.full)

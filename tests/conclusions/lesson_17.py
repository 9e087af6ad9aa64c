def conclusions(says, near, lesson):
    one_replica(says, near, lesson)
    the_fleet(says, near, lesson)
    hits(says, near, lesson)
    splits(says, lesson)


def one_replica(says, near, lesson):
    by_hand = 1 / lesson.request_s
    says("4,096 tokens takes about 100 ms", near(4096 * lesson.token_s, 0.1))
    says("About 38, both ways", round(by_hand) == round(lesson.limit) == 38)
    says("the two agree within 3%", near(by_hand, lesson.limit, 0.03))
    wait = lesson.p99_wait
    says("About six times", round(wait[0.9] / wait[0.5]) == 6)
    says("the wait doubles again", near(wait[0.95] / wait[0.9], 2, 0.1))
    tails, goal = lesson.tails, lesson.goal
    last = tails.loc[95]
    tails_miss = last.p99_ttft_ms > goal.ttft_ms and last.p99_tpot_ms > goal.tpot_ms
    medians_meet = last.median_ttft_ms < goal.ttft_ms and last.median_tpot_ms < goal.tpot_ms
    says("Both tails turn upwards, while the medians still look calm", tails_miss and medians_meet)
    tpot_breaks = tails.p99_tpot_ms[70] < goal.tpot_ms < tails.p99_tpot_ms[80]
    says("breaks first, between 70% and 80%", tpot_breaks and tails.p99_ttft_ms[80] < goal.ttft_ms)


def the_fleet(says, near, lesson):
    h100, l40s = (lesson.fleets.loc[name] for name in ("h100", "l40s"))
    says("both cost 6 dollars an hour", h100.cost_per_hour == l40s.cost_per_hour == 6)
    says("Each holds 28.5 requests a second", h100.replica_rate == 28.5)
    says("about three quarters of its limit", near(h100.replica_rate / lesson.limit, 0.75))
    says(
        "We need 1.4 of them, and must buy 2", near(40 / h100.replica_rate, 1.4) and h100.gpus == 2
    )
    says("The L40S fleet has under a tenth", 1 < l40s.gpus * l40s.replica_rate / 40 < 1.1)
    assumed = next(each for each in lesson.found.options if each.gpu == "l40s")
    says("servers that are 25% slower", assumed.error == 0.25 and not assumed.error_is_measured)
    says("It then takes 9, which is over our budget", l40s.gpus_with_error == 9)
    says("four times the rate", near(h100.replica_rate / l40s.replica_rate, 4))
    says("gets 40 requests a second, which is over its limit", lesson.limit < 40)


def hits(says, near, lesson):
    percent = lesson.medians.round()
    says("The large cache gets that, and a little more", 60 < percent["large cache"] < 63)
    says("The small one gets 5%", percent["small cache"] == 5)
    ttft = lesson.by_cache.summary("median_ttft_ms").median_ttft_ms
    says("over twice as long", ttft["small cache"] > 2 * ttft["large cache"])
    small, large = (each.num_gpu_blocks_override * each.block_size for each in lesson.caches)
    says("it explains both rows", small < lesson.needed < large)
    says("from 62% to 40%", percent[["large cache", "two large, round-robin"]].tolist() == [62, 40])
    says("It gets all 62% back", percent["two large, by prefix"] == 62)
    says("up to 12 times quicker", near(lesson.token_s / lesson.copy_s, 12))


def splits(says, lesson):
    itl, ttft = lesson.splits.p99_itl_ms.round(), lesson.splits.median_ttft_ms
    says("from 130 ms to 18", itl[["4 plain", "4 plain, budget of 512"]].tolist() == [130, 18])
    says("reach 12 ms", itl["2 prefill + 2 decode"] == 12)
    says("the first token comes later", ttft.idxmax() == "2 prefill + 2 decode")
    says("and misses the goal", itl["3 prefill + 1 decode"] > 25)

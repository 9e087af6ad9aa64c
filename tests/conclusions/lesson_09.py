def conclusions(says, near, lesson):
    gain = (lesson.speed.v1 / lesson.speed.v0).round(1)
    says("1.2 times as fast for 8 users and 6.5 times", (gain[8], gain[256]) == (1.2, 6.5))
    share, tail = lesson.clues.open_share, lesson.clues.p95_over_mean
    says("No share is above 1", share.round(2).max().max() <= 1)
    says("The share stays above 0.95", share.v1.loc[:128].min() > 0.95)
    says("p95 is within 4% of the mean", tail.v1.loc[32:128].max() < 1.04)
    says("The share falls to 0.75", round(share.v0[32], 2) == 0.75)
    says("a third above the mean", near(tail.v0[32], 4 / 3, 0.01))
    says("128 users more slowly than 256", lesson.speed.v0[128] < lesson.speed.v0[256])
    says("the tenfold gain", round(gain[128]) == 10)
    says("lengths that fit it", 16 * lesson.v1.num_gpu_blocks_override < lesson.most_tokens)
    says("V0 holds 25 requests and V1 holds 120", lesson.held == {"V0": 25, "V1": 120})
    best = lesson.verdicts.iloc[0]
    says("Our best point is 1.46 times", round(best.ours, 2) == 1.46)
    says("includes the published 1.7", best.low < best.published == 1.7 < best.high)
    says('still only "same shape"', best.verdict == "same shape")
    says("Nothing simulated stands in", not (lesson.ours or lesson.causes or lesson.no_hits))

def conclusions(says, near, lesson):
    likely, poor = lesson.gains["60% right"], lesson.gains["20% right"]
    says("They are worse", likely[8] < likely[2])
    says("Only very good drafts repay a long guess", lesson.gains["90% right"].idxmax() == 8)
    says("With poor ones the gain falls below 1", poor[2] < 1)
    one_user(says, near, lesson)
    draft_lengths(says, lesson)
    more_users(says, lesson)
    on_a_gpu(says, near, lesson)
    the_log(says, lesson)


def one_user(says, near, lesson):
    texts = {
        (job, "".join(chunk["text"] for chunk in reply))
        for (job, _, _), reply in lesson.every_reply.items()
    }
    says("Both servers write the same text", len(texts) == len(lesson.jobs))
    copying, story = (lesson.medians.loc[job] for job in ("copying", "story"))
    made = lesson.steps_of(lesson.replies["copying", "4 drafts", 0]).made
    says("every draft is accepted", (made.iloc[:-1] == 5).all())
    says("47 tokens take 10 steps", (made.sum(), len(made)) == (47, 10))
    says("saves only 3 steps of 47", story.steps.tolist() == [44, 47])
    change = copying.loc["4 drafts"] / copying.loc["plain"]
    says("TPOT falls to about a quarter", near(change["TPOT (ms)"], 0.25))
    says("ITL does not fall at all", change["mean ITL (ms)"] > 1)
    change = story.loc["4 drafts"] / story.loc["plain"]
    says("by more than three steps can explain", change["TPOT (ms)"] < change.steps)
    drafted, plain = (lesson.steps[lesson.steps.drafted == kind] for kind in (True, False))
    says("The slow steps are the 12", len(drafted) == 12 and drafted.ms.min() > plain.ms.max())
    says("about 1.7 times as long", round(drafted.ms.median() / plain.ms.median(), 1) == 1.7)
    says("Only 2 of them had a draft accepted", (drafted.made > 1).sum() == 2)


def draft_lengths(says, lesson):
    table = lesson.by_length
    ends = table.loc[["2 drafts", "8 drafts"]].round(1)
    says("from 2.9 to 7.8", ends["copying: acceptance length"].tolist() == [2.9, 7.8])
    says("its gain from 1.3 to 3.4", ends["copying: gain"].tolist() == [1.3, 3.4])
    says("stays at 1.07", (table["story: acceptance length"].round(2) == 1.07).all())
    says("a tenth to a quarter", table["story: gain"].round(2).between(0.75, 0.9).all())
    costs = lesson.prices.groupby("server").cost
    says("more than four, in every repeat", costs.min()["2 drafts"] > costs.max()["4 drafts"])
    careful = lesson.careful["4 drafts, match of 5"]
    says("12 steps in place of 10", careful["copying"] == 12)
    says("The story gets no drafts", not lesson.matches and careful["story"] == 47)


def more_users(says, lesson):
    copying, story = lesson.by_users.loc["copying"], lesson.by_users.loc["story"]
    says("from about 3 for one user to about 1", (round(copying[1]), round(copying[16])) == (3, 1))
    length = lesson.by_length.loc["4 drafts", "copying: acceptance length"]
    says("nearly five times as long as one", 4.5 < length / copying[16] < 5)
    says("loses at every size, and by most for sixteen", story.max() < 1 and story.idxmin() == 16)
    says("Up to about 52 users", round(lesson.room / 4) == 52)


def on_a_gpu(says, near, lesson):
    one, three, six, poor = (row for _, row in lesson.gpu_gain.iterrows())
    says("three or six good drafts halve TPOT", near(three[1], 2) and near(six[1], 2))
    says("only the single draft still gains", max(three[256], six[256], poor[256]) < 1 < one[256])
    says("six drafts at 64 users", six[64] < 1 < six[16])
    says("three between 128 and 256", three[256] < 1 < three[128])
    says(
        "gain a tenth for one user, and lose from 64",
        near(poor[1], 1.1) and poor[64] < 1 < poor[16],
    )
    one, three, six, poor = (row for _, row in lesson.gpu_cost.iterrows())
    each = [(cost[1] - 1) / drafts for cost, drafts in ((one, 1), (three, 3), (six, 6))]
    says("each draft adds about 9%", all(0.07 < share < 0.1 for share in each))
    says(
        "cost 1.3 up to 16 users, and 1.7 at 64",
        three.round(1).loc[:64].tolist() == [1.3, 1.3, 1.7],
    )
    says("have the same costs", (three / poor).between(0.97, 1.03).all())
    says("the cost of six drafts falls a little", six[256] < six[128])
    plain, drafted = (row for _, row in lesson.long_table.iterrows())
    cost = drafted.median_itl_ms / plain.median_itl_ms
    says("Less: the cost is 1.5", round(cost, 1) == 1.5)
    gains = round(plain.median_tpot_ms / drafted.median_tpot_ms, 1), round(2.5 / cost, 1)
    says("gains only 1.2 times, where the ratio promises 1.7", gains == (1.2, 1.7))


def the_log(says, lesson):
    count = lesson.count
    half = round(count["accepted_tokens"] / count["draft_tokens"], 2) == 0.5
    says("Half of all drafts were accepted", half)
    says("It is 2.5", "Mean acceptance length: 2.50" in lesson.line)
    says("guesses of three tokens each", count["draft_tokens"] == 3 * count["drafts"])
    says("the third is never accepted", "1.000, 0.502, 0.000" in lesson.line)

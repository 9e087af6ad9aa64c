def conclusions(says, near, lesson):
    experts(says, near, lesson)
    routing(says, near, lesson)
    caches(says, near, lesson)
    long_prompts(says, near, lesson)
    prefixes(says, lesson)
    several_gpus(says, lesson)


def experts(says, near, lesson):
    size, gib = lesson.sizes["qwen3-30b-a3b"], lesson.reading["weights (GiB)"]
    says("about 3 billion are *active*", round(size["active (billions)"]) == 3)
    says("Nearly all: 112", round(lesson.touched[32]) == 112)
    says(
        "needs 6 GiB of weights, and that of 32 users needs 50",
        gib[[1, 32]].round().tolist() == [6, 50],
    )
    dense_gib = lesson.sizes["llama-3.1-8b"]["weights (GiB)"]
    says("reads less than the dense model for one or two users", gib[2] < dense_gib < gib[4])
    tpot = lesson.curves.summary("median_tpot_ms").median_tpot_ms
    dense, mixture = tpot[lesson.dense.label], tpot[lesson.uniform.label]
    says("with 4.2 ms against 4.9", (round(mixture[1], 1), round(dense[1], 1)) == (4.2, 4.9))
    says("Two users make it a tie", near(mixture[2], dense[2]))
    says("For 32 users it takes 2.8 times as long", round(mixture[32] / dense[32], 1) == 2.8)
    explained = (lesson.added["by arithmetic"] / lesson.added["timed"]).loc[2:32]
    says("explains over four fifths of the added time", explained.between(0.8, 1).all())
    says("only a fifth longer", near(lesson.step_ms[128] / lesson.step_ms[32], 1.2, 0.02))


def routing(says, near, lesson):
    steps = (lesson.routed + lesson.fewest).summary("median_itl_ms").median_itl_ms.unstack(0)
    saved = steps["Evenly, at random"] - steps["Routed by random weights"]
    says("steps are under 1 ms shorter", saved.between(0, 1).all())
    says("One user saves 0.4 ms", round(saved[1], 1) == 0.4)
    apart = steps["Evenly, at random"][32] / steps["Always the same 8"][32]
    says("the two bounds are a factor of 3 apart", round(apart) == 3)
    dense, *mixtures = lesson.prompt_table.median_ttft_ms
    saves = [round(100 * (1 - each / dense)) for each in mixtures]
    says("It saves under 1% with even routing, and 8% when", saves == [0, 8])
    says("It saves under 1%", all(each < dense for each in mixtures))


def caches(says, near, lesson):
    short, long = lesson.cache_mib(1000), lesson.cache_mib(32000)
    says("nearly four times as much", 3.7 < short["Sliding window"] / short["Full"] < 4)
    says("a quarter less for the long one", near(long["Sliding window"] / long["Full"], 0.75))
    says("Latent attention saves at every length", short.idxmin() == long.idxmin() == "Latent")
    fits = lesson.fits
    share = fits["logged"] / fits["by arithmetic"]
    says(
        "For full and latent attention it agrees",
        share[["Full", "Latent"]].between(0.99, 1.01).all(),
    )
    window = fits.loc["Sliding window"].round(1)
    says(
        "the log says 7.7 where we expect 28",
        (window["logged"], window["by arithmetic"]) == (7.7, 28),
    )
    says("For the hybrid it is a little low", 0.8 < share["Hybrid"] < 0.95)
    held = {
        k: lesson.held_mib(lesson.lengths.select(server=k)[-1]).iloc[-1] for k in lesson.launches
    }
    says("each model is within 4% of it", all(near(held[k], long[k], 0.04) for k in held))
    gemma = round(lesson.peaks["Sliding window"]), round(held["Sliding window"] / 1024)
    says("peaks at 10 GiB during its prompt, and then falls to 3", gemma == (10, 3))
    budgets = {launch.settings.max_num_batched_tokens for launch in lesson.launches.values()}
    says("in chunks of 8,192", budgets == {8192})


def long_prompts(says, near, lesson):
    growth = lesson.growth.round(1)
    says("to 4.2 and 4.4 times", growth[["Sliding window", "Hybrid"]].tolist() == [4.2, 4.4])
    says("With full attention it is 5.5 times", growth["Full"] == 5.5)
    says("grows as much as full attention", near(growth["Latent"], growth["Full"]))


def prefixes(says, lesson):
    first_hit = {}
    for kind in lesson.launches:
        ttft = lesson.prefixes.select(server=kind)[-1].requests.ttft_ms.to_numpy()
        first_hit[kind] = 1 + (ttft < 0.8 * ttft[0]).argmax()
    expected = {"Full": 2, "Sliding window": 3, "Latent": 2, "Hybrid": 3}
    says("Those hit only from the third request on", first_hit == expected)
    missed = lesson.hits[500] == 0
    says("never hits on the hybrid at all", missed[missed].index.tolist() == ["Hybrid"])
    says("Its log says why", "block size to 832 tokens" in lesson.found)

    def simulated(server, load):
        return lesson.simulate(server, load, gpu="h200").summary()["prefix_cache_hit_rate"]

    errors = [
        abs(simulated(server, load) - lesson.hits.loc[server.label, load.prefix_tokens])
        for server in lesson.kinds
        for load in lesson.shared
    ]
    says("gives the hit rates above", max(errors) < 0.001)
    chat = lesson.Load(1000, 1000, api="chat", turns=2, requests=2, concurrency=1)
    replies_hit = {server.label: simulated(server, chat) > 1000 / 4000 for server in lesson.kinds}
    says(
        "each turn computes the last reply again",
        replies_hit == {"Full": True, "Sliding window": False, "Latent": True, "Hybrid": False},
    )


def several_gpus(says, lesson):
    table = lesson.split.pivot(
        index="concurrency", columns="parallelism", values=["tpot_ms", "simulated"]
    )
    published, simulated = (table[c].expert / table[c].tensor for c in ("tpot_ms", "simulated"))
    says("Tensor parallelism, by under 3%", published.between(1, 1.03).all())
    says("the simulator agrees that it is close", simulated.between(0.95, 1.05).all())
    tpot = table.tpot_ms.tensor
    says("from 4 users to 32, TPOT nearly doubles", 1.85 < tpot[32] / tpot[4] < 2)

import math

from tunelab.launch.request_fields import translated
from tunelab.plot.histories import _throughput
from tunelab.releases.release import Release


def conclusions(says, near, lesson):
    says("The job cannot fit", lesson.needed > lesson.room)
    small = lesson.runs.select(server="tight")[0]
    held = small.provenance.settings.kv_cache_tokens / tokens_of(small.load)
    says("holds two thirds of the job", near(held, 2 / 3))
    tight, roomy, grammar, four = (row for _, row in lesson.outcome.iterrows())
    says("preempts a reply, and then two more", tight.preemptions == 3)
    says("all eight run to the end", roomy.preemptions == 0)
    for run in lesson.runs.select(server="tight"):
        _, rates = _throughput(run)
        fall = rates[:3].mean() / rates[-1]
        says("a third of where it began, or less", fall >= 3)
        says("three or four times slower", fall < 4.5)
        fewer = run.metrics[(run.metrics.running == 7) & (run.metrics.waiting > 0)]
        counted = fewer.preemptions.iloc[0] - run.metrics.preemptions.iloc[0]
        says("only when that request runs again", counted == 0)
        says("reads such marks off any run", lesson.diagnose(run).bottleneck == "the KV cache")
    says("for over 10 seconds", tight.longest_gap_ms > 10_000)
    says("Room cures the stall", roomy.longest_gap_ms < 1000)
    says("every run with it was faster", roomy.slowest > tight.fastest)
    says("every such run was slower still", four.preemptions == 0 and four.fastest < tight.slowest)
    says("too small to see in the drift", grammar.slowest < roomy.fastest)
    tpot = lesson.tpot.median_tpot_ms
    says("On V1 it is about 5% slower", near(tpot["V1", 12000] / tpot["V1", 256], 1.05, 0.01))
    says("more than twice as long", tpot["V0", 12000] > 2 * tpot["V0", 256])
    reported, five, fp8 = (run.summary() for run in lesson.simulated)
    says("not to 4 tokens a second", _throughput(lesson.simulated[0])[1].min() > 20)
    says("As reported, the cache fills", reported["preemptions"] > 0)
    says("avoids preemption and finishes last", five["preemptions"] == fp8["preemptions"] == 0)
    says("finishes first", fp8["duration"] < reported["duration"] < five["duration"])
    says("fails only on the longest", lesson.recalled.broken.tolist() == [True, True, False])
    says("the check can fail", lesson.recalled.sound.all())
    on_a_gpu(says, near, lesson)
    today(says, lesson)


def tokens_of(job):
    """One prompt, stored once, and its `n` replies."""
    return job.input_tokens + job.n * job.output_tokens


def on_a_gpu(says, near, lesson):
    cache = 16 * lesson.gpu.num_gpu_blocks_override
    says("Again the cache holds two thirds of it", near(cache / tokens_of(lesson.longer), 2 / 3))
    reported, whole, fp8, four = (run.summary() for run in lesson.on_gpu)
    says("stalls for nearly 3 seconds", 2800 < reported["max_itl_ms"] < 3000)
    edges, rates = _throughput(lesson.on_gpu[0])
    full_s = lesson.on_gpu[0].table.chunk_s[0][(cache - 16) // 8]
    falls_s = edges[(rates < 0.95 * rates[0]).argmax()]
    says("at the moment that arithmetic says", abs(falls_s - full_s) < edges[1] - edges[0])
    preempted_s = lesson.on_gpu[0].metrics.query("preemptions > 0").time_s.min()
    says("Preemptions begin", 0 < preempted_s - full_s < 0.6)  # sampled twice a second
    for words in ("ends below a seventh", "made a server over 7 times slower"):
        says(words, 7 < rates[0] / rates[-1] < 8)
    ends = sorted(times[-1] for times in lesson.on_gpu[0].table.chunk_s)
    says("one reply left to finish alone", ends[-1] - ends[-2] > 0.5)
    for key in ("output_throughput", "max_itl_ms"):
        says("Chunking makes no difference", near(whole[key], reported[key], 0.02))
    says("ends the stall", max(fp8["max_itl_ms"], four["max_itl_ms"]) < 50)
    gains = [
        round(each["output_throughput"] / reported["output_throughput"], 2) for each in (fp8, four)
    ]
    says("26% more throughput", gains[0] == 1.26)
    says("31% less", gains[1] == 0.69)
    _, level = _throughput(lesson.on_gpu[2])
    says("Its line stays level", level.min() > 0.95 * level.max())


def today(says, lesson):
    release, job = Release("current"), lesson.full_job
    now = release.traits
    dropped = [bool(Release(each).lacking(["guided_regex"])) for each in ("0.11.2", "0.12.0")]
    says("From 0.12, vLLM ignores that field", dropped == [False, True])
    sent = translated(lesson.guided, release).extra_body
    says("makes that change for you", sent == {"structured_outputs": {"regex": "[A-Za-z ,.]+"}})
    says(f"the source of vLLM {release.version}", not release.has_v0)
    says("is now an error", release.lacking(["--max-seq-len-to-capture"]))
    says("takes all the memory that is safely free", now.gpu_memory_utilization == 1)
    tokens = job.prefix_tokens + job.requests * job.output_tokens
    says("the 241,008 tokens that this job needs", tokens == 241_008)
    says("A block holds 64 tokens", now.block_size == 64)
    small, blocks = lesson.job, lesson.tight.num_gpu_blocks_override
    each = math.ceil((small.input_tokens + small.output_tokens) / now.block_size)
    says(f"its {blocks} blocks hold the whole job", small.n * each < blocks)
    says("The queue can be bounded", not release.lacking(["--max-num-queued-reqs"]))
    says("so the command is shorter", "--enable-" not in lesson.today.command())
    assert now.v1_fp8_kv_capability <= 8.0, "An A100 could not run the command for today."

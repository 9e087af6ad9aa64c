def conclusions(says, near, lesson):
    v0, v1, unsure = (launch.settings for launch in (lesson.first, lesson.second, lesson.third))

    def features(settings):
        return settings.engine, settings.enable_prefix_caching, settings.enable_chunked_prefill

    both = features(v0) == ("v0", False, False) and features(v1) == ("v1", True, True)
    says("switched on two features that V0 leaves off", both)
    says("about 6% less room", round(100 * (1 - v1.kv_cache_tokens / v0.kv_cache_tokens)) == 6)
    says("8,192 on an H100", v1.max_num_batched_tokens == 8192)
    fewer_seqs = lesson.v1.replace(
        max_num_seqs=256,
        max_num_batched_tokens=8192,
        enable_chunked_prefill=True,
        enable_prefix_caching=False,
    )
    room = lesson.lab.launch(fewer_seqs).settings.kv_cache_tokens
    says("V1's larger `max_num_seqs` needs more", near(room, v0.kv_cache_tokens, 0.01))
    warnings = sum("Falling back to V0" in line for line in lesson.third.log)
    says("V0 started", features(unsure) == ("v0", False, False) and warnings == 1)

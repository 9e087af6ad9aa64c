from editing import Edit

MODELS = '["qwen2.5-0.5b", "qwen2.5-1.5b", "qwen2.5-7b", "qwen2.5-14b"]'
PROMPTS = "(256, 16000, 64000, 125000)"


def one_of_each(lesson):
    assert lesson.carried.index.tolist() == ["qwen2.5-7b"] and "NaN" not in lesson.printed
    carried = lesson.carried.iloc[0]
    assert (
        carried.origin_of_ours == "recorded" and abs(carried.ours / carried.h100_careful - 1) < 0.1
    )
    assert set(lesson.changes.index.get_level_values("server")) == {"0.9.2 / 0.36.0"}
    assert lesson.loaded.index.tolist() == ["fp8"]


EDITS = [
    Edit(
        "one model, one length, one cache, and a downgrade",
        {
            MODELS: '["qwen2.5-7b"]',
            "[1, 6144, 14336, 30720]": "[6144]",
            '("0.9.2", "0.36.0")': '("0.36.0", "0.9.2")',
            '("auto", "fp8")': '("fp8",)',
            PROMPTS: "(256, 16000)",
        },
        one_of_each,
    ),
    Edit("a model that the table lacks", {MODELS: '["llama-3.1-8b"]'}, refused="no rows"),
    Edit("a model on several GPUs", {'"qwen2.5-14b"]': '"qwen2.5-72b"]'}, refused="no runs"),
    Edit("4-bit weights", {'weights="BF16"': 'weights="AWQ"'}, refused="above its bound"),
    Edit("a line through one point", {PROMPTS: "(16000,)"}, refused="two or more prompt lengths"),
]

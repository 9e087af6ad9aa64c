import pytest

from editing import Edit


def of_the_smaller_model(lesson):
    assert lesson.room.index.tolist() == [1, 2, 4]
    assert lesson.alone.origin.tolist() == ["simulated"] and lesson.fewest == 4
    whole_gib = lesson.memory.weight_bytes(lesson.big.shape) / lesson.memory.GIB
    assert lesson.alone.weights_gib.item() == pytest.approx(whole_gib / 2, rel=0.01)
    assert lesson.labels(0) == ["4"] and lesson.labels(1) == ["4", "32"]
    assert lesson.legend(-1) == ["4 x TP=2 (simulated)", "2 x TP=4 (simulated)"]


def of_the_a100(lesson):
    figure = lesson.figures[-1]
    assert "A100" in figure.axes[0].get_title("left") and "H100" not in figure.get_supxlabel()
    ratios = lesson.vllm.simulated / lesson.vllm.per_gpu
    assert ratios.between(0.3, 4).all()


EDITS = [
    Edit(
        "other models, one size and other users",
        {
            'shape = model_shape("llama-3.1-70b")': 'shape = model_shape("qwen2.5-7b")',
            "output_tokens=16), [1, 4, 16]": "output_tokens=16), [4]",
            '"llama-3.1-70b", quantization="awq"': '"llama-3.1-8b"',
            "for n in (2, 4, 8)]": "for n in (2,)]",
            "[1, 16, 64]": "[32, 4]",
            'model="llama-3.1-70b"': 'model="qwen2.5-7b"',
        },
        of_the_smaller_model,
    ),
    Edit("the other card", {'card = "H100"': 'card = "A100"'}, of_the_a100),
    Edit("a card with no figures", {'card = "H100"': 'card = "L4"'}, refused="no rows"),
    Edit("an invalid size", {"in (2, 4, 8)]": "in (2, 3)]"}, refused="Valid tensor-parallel sizes"),
    Edit("replies of one token", {"Load(256, 64)": "Load(256, 1)"}, refused="two or more tokens"),
]

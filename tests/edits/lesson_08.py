from editing import Edit

MY_TRACE = 'my_trace = tables.trace_file("azure-conversation")'
# It lasts three seconds, and has a prompt far longer than any of the lesson's.
OWN_FILE = """
from pathlib import Path

Path("mine.csv").write_text("arrival_time,input_tokens,output_tokens\\n0,300,20\\n1,40000,9\\n3,90,40")
my_trace = "mine.csv"
"""


def of_the_whole_file(lesson):
    assert lesson.my_traffic.count == 3 and "vllm serve" in repr(lesson.my_tuning)


def with_its_split(lesson):
    assert lesson.unused == [] and set(lesson.tried.tp) == {1, 2}
    assert set(lesson.result.index.get_level_values("origin")) == {"simulated"}


def for_those_users(lesson):
    assert lesson.worth.origin.tolist() == ["simulated"] * 4 and lesson.fewest == 8
    assert all("H200" in origin for origin in lesson.flags.origins())


def on_that_card(lesson):
    assert "H100" in repr(lesson.tuning) and "H100" in str(lesson.longer.provenance)


EDITS = [
    Edit("one number of users", {"[1, 16, 64]": "[8]"}, for_those_users),
    Edit(
        "another card", {'gpu = "h200"': 'gpu = "h100"', "seconds=150": "seconds=6"}, on_that_card
    ),
    Edit("one's own trace", {MY_TRACE: OWN_FILE}, of_the_whole_file),
    Edit("a trace that is not there", {MY_TRACE: 'my_trace = "mine.csv"'}, refused="mine.csv"),
    Edit(
        "a shorter window, another goal and two GPUs",
        {
            "seconds=90": "seconds=3",
            "seconds=150": "seconds=6",
            "ttft_ms=500, itl_ms=50)\ngpu": "tpot_ms=15)\ngpu",
            "price=4": "price=4, gpus=2",
        },
        with_its_split,
    ),
]

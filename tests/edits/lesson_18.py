from editing import Edit

OPENING = 'Mission("homework-club", seed=0, target=TARGET)'


def played(lesson):
    assert "Passed: The storefront, seed 2" in lesson.printed
    assert "Hint 1 of 3" in lesson.printed and "client_limit" in lesson.printed


def of_the_full_cache(lesson):
    assert lesson.logged["Preemptions"].sum() == 51 and "1. kv_cache" in lesson.diagnosis


EDITS = [
    Edit(
        "another mission and seed, played to its end",
        {
            OPENING: 'Mission("storefront", seed=2, progress="progress")',
            '# mission.try_out("vllm serve ...")': "mission.try_out(connections=200)",
            "# mission.hint()": "mission.hint()",
            "# mission.submit()": "mission.submit()",
            "# mission.debrief()": "mission.debrief()",
        },
        played,
    ),
    Edit(
        "a try whose command was not filled in",
        {"# mission.try_out(": "mission.try_out(", "target=TARGET": 'progress="progress"'},
        refused="cost no try",
    ),
    Edit(
        "the other incident", {'incident("stutter")': 'incident("full-cache")'}, of_the_full_cache
    ),
    Edit("a mission that is not there", {'"homework-club"': '"homework"'}, refused="Try homework-"),
]

import base64
import io
import json

import pytest
from PIL import Image

from helpers import bench, tunelab, warned
from standin import words_of
from tunelab import Load, Runs, Server, TunelabError, read_runs, simulate, tables, workload

SCHEMA = {"type": "object", "required": ["a"]}


@pytest.mark.parametrize("name", tables.workloads().index)
def test_each_workload_runs_from_the_command_line(standin, name):
    server = standin()
    done = tunelab("bench", "--url", server.url, "--workload", name.lower(), "--json")
    result = json.loads(done.stdout)
    assert result["completed"] == workload(name).load.count and result["failed"] == 0
    assert not any("mismatch" in warning for warning in result["warnings"])
    assert set(server.paths) <= {"/v1/models", "/metrics", "/v1/chat/completions"}


def test_there_are_ten_and_a_wrong_name_lists_them():
    assert len(tables.workloads()) == 10
    with pytest.raises(TunelabError, match=r"AgentQnA, .*VisualQnA"):
        workload("ChatBot")


def test_a_later_turn_carries_the_real_history(standin):
    server = standin(text=" echo", most_tokens=3)
    run = bench(server, 20, 5, api="chat", turns=3, prefix_tokens=8, requests=3, warmup=0)
    first, second, third = (body["messages"] for body in server.bodies)
    assert second[:1] == first and third[:3] == second
    assert second[1] == {"role": "assistant", "content": " echo echo echo"}
    assert len(words_of(second[2]).split()) == 12
    assert run.table.input_tokens.tolist() == run.table.target_input_tokens.tolist() == [20, 35, 50]


def test_a_conversation_keeps_its_user(standin):
    server = standin(first_s=0.02)
    run = bench(server, api="chat", turns=3, requests=11, concurrency=2, warmup=0)
    assert (server.most_open, run.summary()["completed"]) == (2, 11)
    assert sorted(len(body["messages"]) for body in server.bodies) == [1] * 4 + [3] * 4 + [5] * 3


def test_each_prompt_has_a_real_picture_of_its_own(standin):
    bench(server := standin(), api="chat", images=1, requests=3)
    urls = {body["messages"][0]["content"][1]["image_url"]["url"] for body in server.bodies}
    pictures = [Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))) for url in urls]
    assert [picture.size for picture in pictures] == [(448, 448)] * 4


def test_a_valid_reply_is_counted_and_the_share_is_saved(standin, tmp_path):
    server = standin(text='{"a": 1}', most_tokens=1)
    run = bench(server, api="chat", json_schema=SCHEMA)
    assert server.bodies[0]["response_format"]["json_schema"]["schema"] == SCHEMA
    assert "ignore_eos" not in server.bodies[0] and not run.summary()["warnings"]
    Runs([run]).save(tmp_path / "run")
    saved = read_runs(tmp_path / "run")[0]
    assert saved.summary()["valid_share"] == 1 and saved.load == run.load


def test_a_schema_never_fetches_a_reference(standin):
    server, elsewhere = standin(text="{}", most_tokens=1), standin()
    run = bench(server, api="chat", json_schema={"$ref": f"{elsewhere.url}/schema"})
    assert warned(run, "follow the JSON schema") and elsewhere.paths == []


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"turns": 2}, 'needs api="chat"'),
        ({"api": "chat", "images": -1}, "images"),
        ({"api": "chat", "json_schema": {"type": "thing"}}, "not a JSON Schema"),
        ({"api": "chat", "turns": 2, "prefix_tokens": 8}, "A later turn adds"),
        ({"extra_body": {"max_tokens": 1}}, "sets that itself"),
    ],
)
def test_a_load_that_cannot_work_is_refused(fields, words):
    with pytest.raises(TunelabError, match=words):
        Load(8, 8, **fields)


@pytest.mark.parametrize("name", tables.workloads().query("images == 0").index)
def test_each_text_workload_simulates(name):
    load = workload(name).load.replace(concurrency=4)
    summary = simulate(Server("llama-3.1-8b"), load).summary()
    assert summary["completed"] == load.count and summary["failed"] == 0


def test_a_simulated_conversation_has_the_prompts_that_the_client_sends(standin):
    run = bench(standin(), (20, 40), (3, 9), prefix_tokens=8, requests=8, turns=3, api="chat")
    simulated = simulate(Server("llama-3.1-8b"), run.load)
    assert simulated.table.input_tokens.tolist() == run.table.target_input_tokens.tolist()


def test_the_client_thinks_between_turns(standin):
    table = bench(standin(), 8, 2, requests=2, turns=2, think_time=0.2, api="chat").table
    assert table.sent_s[1] - table.ended_s[0] >= 0.2 - 1e-5


def test_the_simulator_does_not_guess_at_a_picture():
    with pytest.raises(TunelabError, match="images"):
        simulate(Server("llama-3.1-8b"), workload("VisualQnA").load)

"""The real server, on loopback."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tagnn import Recommender
from tagnn.cli import parse
from tagnn.config import Settings
from tagnn.training.stages import train
from tests.helpers import command, eventually, serving

ITEMS = ["topic1-item3", "topic1-item4"]


@pytest.fixture(scope="module")
def client(demo_run):
    with serving(demo_run[0] / "model") as (_, connected):
        yield connected


def listed(response):
    return [(row["item"], row["score"]) for row in response.raise_for_status().json()["recommendations"]]


@pytest.mark.parametrize(
    "question",
    [
        {"items": ITEMS},
        {"items": ITEMS, "user": "user-3", "times": [1_800_000_000, 1_800_000_020.5], "k": 3},
        {"items": ITEMS, "history": [["topic2-item1", 7]], "exclude": ["topic1-item5"], "hide_seen": True},
        {"items": ITEMS, "allow": ["topic4-item4"]},
        {"items": [12]},
    ],
)
def test_the_server_answers_as_the_api_does(client, recommender, question):
    response, expected = client.post("/recommend", json=question), recommender.recommend(**question)
    assert listed(response) == [(item, pytest.approx(score, rel=1e-5)) for item, score in expected]
    assert response.json()["fallback"] == expected.fallback == (question["items"] == [12])


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"items": ["a"], "k": 1001}', 422),
        (b'{"items": [' + b"1," * 2000 + b"1]}", 422),
        (b'{"items": ["a"], "times": [1, 2]}', 422),
        (b'{"items": ["a"], "times": [NaN]}', 422),
        (b'{"items": ["a"], "times": [1e400]}', 422),
        (b'{"items": ["\\ud800"]}', 422),
        (b'{"items": "a"}', 422),
        (b'{"item": ["a"]}', 422),
        (b"\xff", 422),
        (b"[" * 100_000, 422),
        (b" " * (2**21 + 1), 413),
        ([b" " * 2**20] * 3, 413),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_bad_and_oversized_requests_are_refused(client, body, status):
    assert client.post("/recommend", content=iter(body) if isinstance(body, list) else body).status_code == status


def test_requests_generated_from_the_schema_never_give_a_server_error(client, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    options = [
        "--checks",
        checks,
        "--mode",
        "all",
        "--max-examples",
        200,
        "--seed",
        0,
        "--suppress-health-check",
        "all",
    ]
    done = command("schemathesis.cli", "run", f"{client.base_url}/openapi.json", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 200
    assert 'tagnn_request_seconds_count{outcome="refused"}' in client.get("/metrics").text


def test_without_a_token_only_loopback_is_served(client, demo_run):
    assert client.post("/recommend", json={"items": []}, headers={"Host": "shop.example"}).status_code == 421
    done = command("tagnn.serve", f"model_dir={demo_run[0]}/model", "host=0.0.0.0", TAGNN_TOKEN="")
    assert (done.returncode, "TAGNN_TOKEN" in done.stderr) == (1, True)


def test_with_a_token_a_model_is_swapped_under_load_and_a_damaged_one_refused(demo, demo_run, tmp_path):
    folder = shutil.copytree(demo_run[0] / "model", tmp_path / "model")
    new = train(parse(Settings, ["model=pop", f"output={tmp_path}/pop", "logger=disabled"]), demo)[0] / "model"
    old_list, new_list = (list(dict(Recommender.load(model).recommend(ITEMS))) for model in (folder, new))
    with serving(folder, TAGNN_TOKEN="secret") as (_, client), ThreadPoolExecutor(1) as pool:
        for headers in ({}, {"Authorization": "Bearer secre"}, {"Authorization": "Bearer é".encode()}):
            assert client.post("/recommend", json={"items": ITEMS}, headers=headers).status_code == 401
        assert (client.get("/metrics").status_code, client.get("/health").status_code) == (401, 200)

        def ask():
            return list(
                dict(
                    listed(client.post("/recommend", json={"items": ITEMS}, headers={"Authorization": "Bearer secret"}))
                )
            )

        def until_swapped():
            answers = []
            eventually(lambda: answers.append(ask()) or answers[-1] != old_list)
            return answers

        load = pool.submit(until_swapped)
        for file in folder.glob("index/*"):
            file.write_bytes(b"")
        eventually(lambda: client.get("/health").json()["new_model_refused"])
        assert ask() == old_list
        shutil.copytree(new, folder, dirs_exist_ok=True)
        assert load.result()[-1] == new_list
        eventually(lambda: not client.get("/health").json()["new_model_refused"])

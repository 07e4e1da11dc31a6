"""Loading, single calls, bulk scoring and the server, each on one core. Linux only, with two cores.

    python -m benchmarks.serving model_dir=RUN/model input=LOG

A request is a random prefix of a random session of the log, with its user and its times, moved past the index's end.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyarrow as pa
import torch

from benchmarks.processes import private_mb
from tagnn import Recommender, cli
from tagnn.data.files import find_files
from tagnn.data.spool import spooled
from tagnn.serving.card import read_card
from tagnn.serving.settings import ModelAndLog

REQUESTS, CALLS, CLIENTS = 30_000, 5000, 16


class ServingSettings(ModelAndLog):
    rate: int = 500
    """Requests a second to the server."""
    seconds: int = 60
    """For how long."""


def questions_of(settings: ServingSettings) -> list[dict]:
    card, files, random = read_card(settings.model_dir), list(find_files(settings.input)), np.random.default_rng(0)
    with spooled(files, card.rules_for_files(files, settings.data)) as spool:
        log = next(spool.parts)
    questions = []
    for session in random.integers(len(log.users), size=REQUESTS):
        start = log.offsets[session]
        events = slice(start, random.integers(start, log.offsets[session + 1]) + 1)
        times = (log.times[events] - log.times[start] + card.last_event_ms + 1000) // 1000
        user = log.users[session].as_py()
        questions.append({"items": log.items[events].to_pylist(), "user": user, "times": times.astype(int).tolist()})
    return questions


def latencies(seconds: list[float]) -> str:
    return "median {:.2f} ms, p99 {:.2f} ms".format(*1000 * np.percentile(seconds, [50, 99]))


def in_process(folder: str, questions: list[dict]) -> None:
    def timed(call, *arguments, **options) -> float:
        started = time.perf_counter()
        call(*arguments, **options)
        return time.perf_counter() - started

    before, started = private_mb(psutil.Process()), time.perf_counter()
    recommender = Recommender.load(folder)
    loaded, first = time.perf_counter() - started, timed(recommender.recommend, **questions[-1])
    grown = private_mb(psutil.Process()) - before
    print(
        f"{len(recommender.engine.store.items):,} items: load {loaded:.2f} s, first call {first:.2f} s, {grown} MB more"
    )
    print("Single calls:", latencies([timed(recommender.recommend, **asked) for asked in questions[:CALLS]]))
    print(
        "Without times:", latencies([timed(recommender.recommend, q["items"], q["user"]) for q in questions[-CALLS:]])
    )
    rows = [
        (q["user"], n, *event) for n, q in enumerate(questions) for event in zip(q["items"], q["times"], strict=True)
    ]
    frame = pa.table(list(zip(*rows, strict=True)), ["user", "session", "item", "time"])
    print(f"Bulk: {len(questions) / timed(recommender.recommend_batch, frame):,.0f} sessions a second")


def under_load(server: psutil.Popen, settings: ServingSettings, questions: list[dict]) -> None:
    port, bodies = int(re.search(r":(\d+)$", server.stdout.readline())[1]), list(map(json.dumps, questions))
    started, count = time.perf_counter() + 2, settings.rate * settings.seconds

    def client(first: int) -> list[tuple[int, float]]:
        """A request's latency counts from when it was due."""
        connection, results = http.client.HTTPConnection("127.0.0.1", port), []
        for number in range(first, count, CLIENTS):
            time.sleep(max(0, (due := started + number / settings.rate) - time.perf_counter()))
            connection.request("POST", "/recommend", bodies[number % len(bodies)].encode())
            (response := connection.getresponse()).read()
            results.append((response.status, time.perf_counter() - due))
        return results

    with ThreadPoolExecutor(CLIENTS) as pool:
        answered, memory = pool.map(client, range(CLIENTS)), []
        for quarter in range(1, 5):
            time.sleep(max(0, started + settings.seconds * quarter / 4 - time.perf_counter()))
            memory.append(private_mb(server))
        statuses, seconds = zip(*(result for results in answered for result in results), strict=True)
    rate, errors = count / (time.perf_counter() - started), count - statuses.count(200)
    print(f"Server: {rate:.0f} a second, {errors} errors, {latencies(seconds)}; MB after each quarter: {memory}")


def main(settings: ServingSettings) -> None:
    questions, (one, other, *_) = questions_of(settings), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {one})
    torch.set_num_threads(1)
    in_process(settings.model_dir, questions)
    words = [sys.executable, "-m", "tagnn.serve", f"model_dir={settings.model_dir}", "port=0"]
    with psutil.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        os.sched_setaffinity(0, {other})
        try:
            under_load(server, settings, questions)
        finally:
            server.terminate()


if __name__ == "__main__":
    cli.run(main, ServingSettings, __doc__)

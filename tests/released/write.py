"""Write what a release stores, for ``test_formats.py``. Run it once for each format, with that release installed.

python tests/released/write.py tests/released/format-1
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LOG_MTIME = 1_700_000_000
# The log's path and time are part of the data's fingerprint. This path is the same in any folder.
DATA = ["data.path=/proc/self/cwd/log.csv", "data.prepared=prepared", "graph.evidence=16", "graph.max_positions=8"]
COMMON = ["logger=disabled", "trainer.precision=32", "trainer.accelerator=cpu"]
SMALL = ["model.dim=8", "train.batch_size=32", "train.patience=99", "trainer.max_steps=60"]
MODELS = {
    "tagnn": ["model=tagnn", *SMALL],
    "tagnn_plus": ["model=tagnn_plus", "model.evidence_dim=8", *SMALL],
    "sequential_rules": ["model=sequential_rules"],
}
REQUESTS = [
    {"items": ["topic0-item3", "topic0-item4"]},
    {"items": ["7.0", "topic0-item9", "new"], "user": "user-3", "times": [1_800_000_000, 1_800_000_030, 1_800_000_400]},
    {"items": ["12.0"], "user": "user-5", "history": [["topic0-item1", "3.0"]], "exclude": ["13.0"], "hide_seen": True},
    {"items": ["new"]},
]


def write_log():
    """Half of the item ids are spelt as floats, as a data frame with gaps saves them."""
    from tagnn.data.demo import DemoSettings, generate

    rows = generate(DemoSettings(users=12, items=50, sessions=100)).to_pylist()
    with open("log.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        for row in rows:
            topic, _, number = row["item"].partition("-item")
            writer.writerow(row | {"item": f"{number}.0"} if topic == "topic1" else row)
    os.utime("log.csv", (LOG_MTIME, LOG_MTIME))


def train(output, *arguments):
    subprocess.run([sys.executable, "-m", "tagnn.train", *DATA, *COMMON, *arguments, f"output={output}"], check=True)


def write(target):
    from tagnn import Recommender

    write_log()
    answers = {}
    for name, arguments in MODELS.items():
        train(name, *arguments)
        shutil.copytree(f"{name}/model", target / "models" / name)
        answers[name] = [Recommender.load(f"{name}/model").recommend(**request, k=5) for request in REQUESTS]
    (target / "answers.json").write_text(json.dumps(answers) + "\n")
    train("stopped", *MODELS["tagnn_plus"], "trainer.max_steps=20")  # As a kill after its first validation leaves it.
    shutil.copytree("stopped", target / "run", ignore=shutil.ignore_patterns("model", "metrics.json", ".lock"))
    shutil.copy("tagnn_plus/metrics.json", target / "unbroken-metrics.json")
    shutil.copytree("prepared", target / "prepared", ignore=shutil.ignore_patterns("stages", "*.lock"))
    shutil.copy("log.csv", target)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write(folder)

"""RecBole's side of ``benchmarks.peers``. It runs in RecBole's environment, and prints JSON lines.

    recbole_side.py rates LOG
    recbole_side.py converge LOG TEST_LOG

Logs have the columns session, item and time.
"""

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.data import create_dataset
from recbole.data.dataloader import TrainDataLoader
from recbole.data.interaction import Interaction
from recbole.utils import get_model

POSITIONS, PATIENCE, TIMED_SECONDS = 20, 2, 4
BF16 = torch.cpu._is_avx512_bf16_supported()  # Emulated, it is far slower than fp32.
np.float_, np.complex_, np.unicode_ = np.float64, np.complex128, np.str_  # NumPy 2 has dropped these.


def read(log: str) -> pd.DataFrame:
    return pd.read_csv(log, dtype={"session": str, "item": str}).sort_values("time", kind="stable")


def loaded(log: str, scratch: str) -> tuple:
    """All prefixes. The latest 5% are for validation."""
    events = read(log)
    columns = {"session:token": events["session"], "item:token": events["item"], "time:float": range(len(events))}
    Path(scratch, "log").mkdir()
    pd.DataFrame(columns).to_csv(Path(scratch, "log/log.inter"), sep="\t", index=False)
    settings = {
        "data_path": scratch,
        "use_gpu": False,
        "train_neg_sample_args": None,
        "MAX_ITEM_LIST_LENGTH": POSITIONS,
    }
    settings |= {"USER_ID_FIELD": "session", "ITEM_ID_FIELD": "item", "TIME_FIELD": "time"}
    settings |= {"load_col": {"inter": ["session", "item", "time"]}}
    settings |= {"eval_args": {"split": {"RS": [0.95, 0.05, 0]}, "order": "TO", "group_by": "none", "mode": "full"}}
    config = Config("NARM", "log", config_dict=settings)
    train, validation, _ = create_dataset(config).build()
    return config, train, validation


def stepper(config, data, name: str, dim: int, batch: int, bf16: bool):
    config["embedding_size"], config["hidden_size"], config["step"], config["train_batch_size"] = dim, dim, 1, batch
    model = get_model(name)(config, data)
    torch.autograd.set_detect_anomaly(False)
    optimizer, loader = torch.optim.Adam(model.parameters(), 0.003), TrainDataLoader(config, data, None, shuffle=True)

    def epoch():
        model.train()
        for interaction in loader:
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled=bf16):
                loss = model.calculate_loss(interaction)
            loss.backward()
            optimizer.step()
            yield len(interaction)

    return model, epoch


def rate(*arguments) -> float:
    steps = stepper(*arguments)[1]()
    next(steps), next(steps)
    started, samples = time.monotonic(), 0
    while time.monotonic() - started < TIMED_SECONDS:
        samples += next(steps)
    return samples / (time.monotonic() - started)


def fastest(config, data, name: str, dim: int) -> dict:
    rates = {(batch, BF16): rate(config, data, name, dim, batch, BF16) for batch in (256, 512, 1024, 2048)}
    if BF16:
        batch, _ = max(rates, key=rates.get)
        rates[batch, False] = rate(config, data, name, dim, batch, False)
    batch, bf16 = max(rates, key=rates.get)
    return {"model": name, "dim": dim, "batch": batch, "bf16": bf16, "rate": rates[batch, bf16]}


@torch.no_grad()
def scored(model, samples: Interaction, hide_last: bool = False) -> dict[str, float]:
    ranks = []
    for start in range(0, len(samples), 1024):
        some = samples[start : start + 1024]
        scores = model.eval().full_sort_predict(some)
        if hide_last:
            scores.scatter_(1, some["item_list"].gather(1, some["item_length"][:, None] - 1), -torch.inf)
        ranks.append((scores >= scores.gather(1, some["item"][:, None])).sum(1))
    hits = (ranks := torch.cat(ranks)) <= 20
    return {"recall@20": float(hits.float().mean()), "mrr@20": float((hits / ranks).mean())}


def prefixes(log: str, numbers: dict[str, int]) -> Interaction:
    sessions = [[numbers[item] for item in items] for _, items in read(log).groupby("session")["item"]]
    pairs = [(items[:n][-POSITIONS:], items[n]) for items in sessions for n in range(1, len(items))]
    columns = {
        "item_list": [prefix + [0] * (POSITIONS - len(prefix)) for prefix, _ in pairs],
        "item_length": [len(prefix) for prefix, _ in pairs],
        "item": [target for _, target in pairs],
    }
    return Interaction({name: torch.tensor(values) for name, values in columns.items()})


def converge(log: str, test: str, scratch: str) -> dict:
    """The clock stops at the best epoch. The later ones, which show that it was the best, are free."""
    started, (config, train, validation) = time.monotonic(), loaded(log, scratch)
    torch.manual_seed(0)
    model, epoch = stepper(config, train, "NARM", 64, 1024, BF16)
    best = {"merit": -1.0}
    for number in itertools.count(1):
        sum(epoch())
        if (merit := scored(model, validation.inter_feat)["mrr@20"]) > best["merit"]:
            best = {"merit": merit, "epochs": number, "seconds": time.monotonic() - started}
            weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        if number - best["epochs"] == PATIENCE:
            break
    model.load_state_dict(weights)
    samples = prefixes(test, train.field2token_id["item"])
    return best | {"plain": scored(model, samples), "last hidden": scored(model, samples, True)}


if __name__ == "__main__":
    (task, *logs), sys.argv[1:] = sys.argv[1:], []  # RecBole reads the command line too.
    with tempfile.TemporaryDirectory() as folder:
        if task == "converge":
            print(json.dumps(converge(*logs, folder)))
        else:
            inputs = loaded(*logs, folder)[:2]
            for peer in (("SRGNN", 64), ("NARM", 64), ("SRGNN", 100)):
                print(json.dumps(fastest(*inputs, *peer)), flush=True)

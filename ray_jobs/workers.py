"""A trial on several DDP workers, through Ray Train."""

import os
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch.distributed as dist
from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment
from ray.train.torch import TorchConfig, TorchTrainer
from ray.tune.integration.ray_train import TuneReportCallback

from ray_jobs.settings import Sweep
from tagnn.training.hardware import DDP_OPTIONS


class _OneMachine(TorchConfig().backend_cls):  # type: ignore[misc]
    """Workers meet through a file. PyTorch's TCP store would listen on all interfaces, and query DNS."""

    def on_start(self, workers: Any, config: TorchConfig) -> None:
        file = os.path.join(tempfile.gettempdir(), f"tagnn-{uuid.uuid4().hex}")
        size = len(workers)

        def join(rank: int) -> None:
            dist.init_process_group(config.backend, f"file://{file}", world_size=size, rank=rank)

        ray.get([workers.execute_single_async(rank, join, rank) for rank in range(size)])


@dataclass
class _OneMachineConfig(TorchConfig):  # type: ignore[misc]
    @property
    def backend_cls(self) -> type:
        return _OneMachine


def fit_on_workers(fit: Callable[..., None], sweep: Sweep, name: str, storage: Path) -> None:
    """Each worker calls ``fit`` with the function that reports, and with Lightning's placement."""

    def work() -> None:
        os.environ["LOCAL_RANK"] = str(ray.train.get_context().get_local_rank())  # Tells Lightning to start no ranks.
        fit(
            ray.train.report,
            devices="auto",
            strategy=RayDDPStrategy(**DDP_OPTIONS),
            plugins=[RayLightningEnvironment()],
        )

    resources = {"CPU": sweep.cpus} | ({"GPU": sweep.gpus} if sweep.gpus else {})
    TorchTrainer(
        work,
        torch_config=(TorchConfig if sweep.address else _OneMachineConfig)("nccl" if sweep.gpus else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=sweep.workers, use_gpu=bool(sweep.gpus), resources_per_worker=resources
        ),
        run_config=ray.train.RunConfig(name=name, storage_path=str(storage), callbacks=[TuneReportCallback()]),
    ).fit()

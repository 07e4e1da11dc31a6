"""Lightning's trainer, fitted to the machine."""

import logging
import os
import platform
import tempfile
import uuid
import warnings
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from tagnn.config import TrainerSettings
from tagnn.errors import UserError
from tagnn.memory import reuse_freed_memory
from tagnn.training.launch import is_launched

DDP_OPTIONS: dict[str, Any] = {"broadcast_buffers": False, "gradient_as_bucket_view": True}
_RENDEZVOUS = "TAGNN_RENDEZVOUS"


class DataParallel(DDPStrategy):
    """Ranks that Lightning starts on one machine meet through a file, and talk on loopback only."""

    def __init__(self, settings: TrainerSettings) -> None:
        self.timeout = timedelta(seconds=settings.timeout_seconds)
        super().__init__(timeout=self.timeout, **DDP_OPTIONS)
        if settings.num_nodes == 1 and not is_launched():
            os.environ[_RENDEZVOUS] = str(Path(tempfile.gettempdir()) / f"tagnn-{uuid.uuid4().hex}")
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, "lo0" if platform.system() == "Darwin" else "lo")

    def setup_distributed(self) -> None:
        if _RENDEZVOUS in os.environ and isinstance(self.cluster_environment, LightningEnvironment):
            self.set_world_ranks()
            if not dist.is_initialized():
                backend, method = self._get_process_group_backend(), f"file://{os.environ[_RENDEZVOUS]}"
                dist.init_process_group(backend, method, self.timeout, self.world_size, self.global_rank)
        super().setup_distributed()


def new_trainer(settings: TrainerSettings, callbacks: list[pl.Callback], **placement: Any) -> pl.Trainer:
    """``placement`` is for a launcher that brings its own strategy."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings(
        "ignore",
        ".*(does not have many workers|LeafSpec|`broadcast_buffers` is deprecated|`srun` command is available).*",
    )
    reuse_freed_memory()
    gpu = uses_gpu(settings)
    if not placement:
        strategy = DataParallel(settings) if settings.devices * settings.num_nodes > 1 else "auto"
        placement = {"devices": settings.devices, "num_nodes": settings.num_nodes, "strategy": strategy}
        # One process inside a Slurm allocation, such as a sweep's trial, is no Slurm task.
        placement |= {} if is_launched() else {"plugins": [LightningEnvironment()]}
    return pl.Trainer(
        accelerator="cuda" if gpu else "cpu",
        precision=precision_for(settings.precision, gpu),
        callbacks=callbacks,
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
        **placement,
    )


def uses_gpu(settings: TrainerSettings) -> bool:
    gpu = settings.accelerator == "gpu" or (settings.accelerator == "auto" and torch.cuda.is_available())
    if gpu and torch.cuda.device_count() < settings.devices:
        raise UserError(
            f"trainer.devices={settings.devices}, but this machine has {torch.cuda.device_count()} GPUs. "
            "Lower it, or set trainer.accelerator=cpu."
        )
    return gpu


def precision_for(setting: str, gpu: bool) -> Any:
    if setting != "auto":
        return setting
    native = torch.cuda.is_bf16_supported(including_emulation=False) if gpu else torch.cpu._is_avx512_bf16_supported()
    return "bf16-mixed" if native else "32-true"

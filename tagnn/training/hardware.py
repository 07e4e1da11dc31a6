"""Lightning's trainer, fitted to the machine."""

import ctypes
import logging
import os
import platform
import tempfile
import uuid
import warnings
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from tagnn.config import TrainerSettings
from tagnn.errors import UserError

_RENDEZVOUS = "TAGNN_RENDEZVOUS"
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class DataParallel(DDPStrategy):
    """Ranks that Lightning starts on one machine meet through a file, and talk on loopback only."""

    def __init__(self, single_node: bool) -> None:
        super().__init__(broadcast_buffers=False, gradient_as_bucket_view=True)
        if single_node and not {"LOCAL_RANK", "SLURM_PROCID"} & set(os.environ):
            os.environ[_RENDEZVOUS] = str(Path(tempfile.gettempdir()) / f"tagnn-{uuid.uuid4().hex}")
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, "lo0" if platform.system() == "Darwin" else "lo")

    def setup_distributed(self) -> None:
        if _RENDEZVOUS in os.environ and isinstance(self.cluster_environment, LightningEnvironment):
            self.set_world_ranks()
            if not dist.is_initialized():
                backend, method = self._get_process_group_backend(), f"file://{os.environ[_RENDEZVOUS]}"
                dist.init_process_group(backend, method, world_size=self.world_size, rank=self.global_rank)
        super().setup_distributed()


def new_trainer(settings: TrainerSettings, callbacks: list[pl.Callback]) -> pl.Trainer:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", ".*(does not have many workers|LeafSpec|`srun` command is available).*")
    reuse_freed_memory()
    gpu = settings.accelerator == "gpu" or (settings.accelerator == "auto" and torch.cuda.is_available())
    if gpu and torch.cuda.device_count() < settings.devices:
        raise UserError(
            f"trainer.devices={settings.devices}, but this machine has {torch.cuda.device_count()} GPUs. "
            "Lower it, or set trainer.accelerator=cpu."
        )
    several = settings.devices * settings.num_nodes > 1
    return pl.Trainer(
        accelerator="cuda" if gpu else "cpu",
        devices=settings.devices,
        num_nodes=settings.num_nodes,
        strategy=DataParallel(settings.num_nodes == 1) if several else "auto",
        precision=precision_for(settings.precision, gpu),
        callbacks=callbacks,
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )


def precision_for(setting: str, gpu: bool) -> Any:
    if setting != "auto":
        return setting
    native = torch.cuda.is_bf16_supported(including_emulation=False) if gpu else torch.cpu._is_avx512_bf16_supported()
    return "bf16-mixed" if native else "32-true"


def reuse_freed_memory() -> None:
    """By default glibc hands each large tensor back to the system, and the next one pays for its page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)

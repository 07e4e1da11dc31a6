"""What torchrun or Slurm says about the job."""

import os

from tagnn.config import Settings


def is_launched() -> bool:
    """Whether something else has started this process as one of several ranks."""
    return "LOCAL_RANK" in os.environ or _slurm_tasks() > 1


def as_launched(settings: Settings) -> Settings:
    """Unless they are set, devices and nodes are the launcher's."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = int(os.environ["WORLD_SIZE"]) // devices
    elif _slurm_tasks() > 1:
        nodes = int(os.environ.get("SLURM_NNODES", 1))
        devices = _slurm_tasks() // nodes
    else:
        return settings
    chosen = {"devices": devices, "num_nodes": nodes} | settings.trainer.model_dump(exclude_unset=True)
    return settings.model_copy(update={"trainer": settings.trainer.model_copy(update=chosen)})


def _slurm_tasks() -> int:
    return int(os.environ.get("SLURM_NTASKS", 0)) if "SLURM_PROCID" in os.environ else 0

"""The Lightning module: a model, its loss and its optimiser, over a range of steps."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from tagnn.config import Settings
from tagnn.models.base import Model
from tagnn.training.loading import Parcel, loader_of
from tagnn.training.losses import full_loss, sampled_softmax
from tagnn.training.optimizer import RowAdam
from tagnn.training.state import State
from tagnn.training.steps import Step, Steps

_NEWEST_IN_AVERAGE = 0.2


class Training(pl.LightningModule):
    """Lightning sees the steps that remain as one epoch, so resuming rests on ``State.step`` alone."""

    def __init__(self, model: Model, settings: Settings, steps: Steps, state: State, last_step: int) -> None:
        super().__init__()
        self.model, self.settings, self.steps, self.state, self.last_step = model, settings, steps, state, last_step
        model.train().sparse = steps.negatives is not None
        if model.sparse:  # RowAdam exchanges these rows itself.
            self._ddp_params_and_buffers_to_ignore = ["model.embedding"]
        if state.weights:
            model.load_state_dict(state.weights)

    def train_dataloader(self) -> Iterable[Step | Parcel]:
        own = dataclasses.replace(self.steps, rank=self.trainer.global_rank, ranks=self.trainer.world_size)
        numbers = range(self.state.step, self.last_step)
        return loader_of(own, numbers, self.settings.trainer.workers, self.device.type == "cuda")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        recipe, table = self.settings.train, self.model.embedding
        groups: list[dict[str, Any]] = [
            {"params": [table], "lr": recipe.learning_rate * recipe.item_rate_factor},
            {"params": [parameter for parameter in self.model.parameters() if parameter is not table]},
        ]
        optimizer = RowAdam(groups, recipe.learning_rate, fused=True)
        optimizer.unshared = table if self.model.sparse else None
        if self.state.optimizer:
            optimizer.load_state_dict(self.state.optimizer)
        return optimizer

    def training_step(self, step: Step) -> Tensor:
        model, batch, targets = self.model, step.batch, step.targets
        self._seed_dropout()
        queries = model(batch)
        if model.sparse:
            vectors = model.item_vectors(torch.cat([targets, step.negatives]))
            own, others = vectors.split([len(queries), len(step.negatives)])
            is_target = step.negatives == targets[:, None]
            loss = sampled_softmax((queries * own).sum(1), queries @ others.T, step.log_expected, is_target)
        else:
            loss = full_loss(self.settings.train.loss, queries @ model.all_vectors().T, targets)
        return (loss + model.own_loss(batch, targets)) * step.weight

    def _seed_dropout(self) -> None:
        seed = np.random.SeedSequence([self.settings.seed, self.state.step, self.global_rank]).generate_state(1)
        on_gpu = self.device.type == "cuda"
        (torch.cuda.manual_seed if on_gpu else torch.default_generator.manual_seed)(int(seed[0]))

    def weights(self) -> dict[str, Tensor]:
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}

    def update_average(self) -> None:
        state = self.state
        state.averaged += 1
        state.average = state.average or self.weights()
        for name, tensor in self.model.state_dict().items():
            state.average[name].lerp_(tensor.cpu(), max(_NEWEST_IN_AVERAGE, 2 / (1 + state.averaged)))

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Lend the model its averaged weights, if it has any."""
        own = self.weights() if self.state.average else None
        if own:
            self.model.load_state_dict(self.state.average)
        yield
        if own:
            self.model.load_state_dict(own)

    def snapshot(self) -> State:
        self.state.weights, self.state.optimizer = self.model.state_dict(), self.trainer.optimizers[0].state_dict()
        return self.state

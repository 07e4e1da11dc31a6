"""The Lightning module: a model, its loss and its optimiser, over a range of steps."""

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from tagnn.config import Settings
from tagnn.data.stream import SampleStream
from tagnn.models.tagnn import TAGNN
from tagnn.training.losses import full_loss
from tagnn.training.state import State
from tagnn.training.steps import Step, Steps, steps_an_epoch


class Training(pl.LightningModule):
    """Lightning sees the steps that remain as one epoch, so resuming rests on ``State.step`` alone."""

    def __init__(self, model: TAGNN, settings: Settings, stream: SampleStream, state: State, last_step: int) -> None:
        super().__init__()
        self.model, self.settings, self.stream, self.state, self.last_step = model, settings, stream, state, last_step
        self.steps_an_epoch = steps_an_epoch(stream, settings.train.batch_size)
        if state.weights:
            model.load_state_dict(state.weights)

    def train_dataloader(self) -> DataLoader[Step]:
        batch_size, trainer = self.settings.train.batch_size, self.trainer
        return DataLoader(
            Steps(self.stream, batch_size, self.model.settings, trainer.global_rank, trainer.world_size),
            batch_size=None,
            sampler=range(self.state.step, self.last_step),
            num_workers=self.settings.trainer.workers,
            pin_memory=self.device.type == "cuda",
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        recipe = self.settings.train
        optimizer = torch.optim.AdamW(
            self.model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        if self.state.optimizer:
            optimizer.load_state_dict(self.state.optimizer)
        return optimizer

    def training_step(self, step: Step) -> Tensor:
        assert step.batch.target is not None
        logits = self.model(step.batch) @ self.model.catalogue().T
        return full_loss(self.settings.train.loss, logits, step.batch.target) * step.weight

    def snapshot(self) -> State:
        self.state.weights, self.state.optimizer = self.model.state_dict(), self.trainer.optimizers[0].state_dict()
        return self.state

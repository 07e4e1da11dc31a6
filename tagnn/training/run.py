"""A training, stage by stage."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import torch

from tagnn.config import Settings
from tagnn.data.holds import hold, release
from tagnn.data.prepared import Prepared
from tagnn.data.privacy import withholding
from tagnn.data.stream import SampleStream
from tagnn.evaluation.metrics import Metrics
from tagnn.evaluation.scoring import Observer, score
from tagnn.models.registry import new_model
from tagnn.training.folder import RunFolder
from tagnn.training.options import require_options_read
from tagnn.training.state import State
from tagnn.training.tracking import Tracker
from tagnn.training.warm import warm_start

Summary = dict[str, Any]


class Run:
    """Every rank enters it and calls the stages, in order. Only rank 0 ``leads``, and writes."""

    def __init__(self, settings: Settings, prepared: Prepared) -> None:
        self.settings = settings.model_copy(update=dict(prepared.manifest.settings))
        self.prepared = prepared
        self.folder, self.tracker = RunFolder(self.settings, *prepared.edition), Tracker()
        _ = prepared.store.index  # No run begins on a damaged one.
        torch.manual_seed(settings.seed)
        self.model = new_model(settings.model, prepared.store)
        require_options_read(self.model, self.held_out("validation"))
        if settings.init_from:
            self._dropped = warm_start(self.model, settings.init_from, settings.allow_shrinking)
        self.leads, self._exits = False, ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(withholding(self.prepared.closed))
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._exits:
            self.tracker.finish(failed=error is not None and not (isinstance(error, SystemExit) and error.code == 0))
            self.folder.release()

    def lead(self) -> None:
        if not self.leads:
            self.folder.claim()
            hold(self.prepared, self.folder.path)
            if self.settings.init_from:
                print(self._dropped)
            identity, self.leads = self.folder.identity, True
            self.tracker.start(self.settings, self.folder.path, identity.id, identity.data_fingerprint)

    def finish(self, metrics: Summary) -> None:
        self.folder.write_metrics(metrics)
        release(self.prepared.folder, self.folder.path)

    def fit(self, report: Callable[[State], None] = lambda _: None) -> State:
        """Learn the train split, and keep what validates best. ``report`` follows each validation."""
        raise NotImplementedError

    def summary(self, state: State) -> Summary:
        """How far the fit has come."""
        raise NotImplementedError

    def is_fitted(self, summary: Summary) -> bool:
        return True

    def test(self, observe: Observer | None = None) -> Metrics:
        metrics = score(self.model, self.held_out("test"), None, self.label("test"), observe)
        self.tracker.log({f"test/{name}": value for name, value in metrics.items()})
        return metrics

    def final_pass(self, fitted: State) -> Summary:
        """Learn the periods that were held out."""
        raise NotImplementedError

    def held_out(self, fold: str) -> SampleStream:
        """Seeded by the data, so that all runs on it share their validation sample."""
        return SampleStream(self.prepared.shard_folder, self.prepared.manifest.shards[fold], self.settings.data.seed)

    def label(self, text: str) -> str | None:
        return text if self.settings.trainer.enable_progress_bar else None

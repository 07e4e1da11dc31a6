"""Away from the CPU. Most of these need a GPU."""

import pickle

import pytest
import torch

from tagnn import Recommender
from tagnn.cli import parse
from tagnn.config import Settings
from tagnn.training.descent import DescentRun
from tagnn.training.loading import Parcel
from tagnn.training.module import Training
from tagnn.training.stages import train
from tagnn.training.state import State
from tests.helpers import succeed
from tests.training.test_ranks import EXACT, assert_same_weights


def needs_gpus(count):
    return pytest.mark.skipif(torch.cuda.device_count() < count, reason=f"needs {count} GPUs")


def stepper(demo, output, model, device):
    run = DescentRun(parse(Settings, [f"model={model}", f"output={output}"]), demo)
    training = Training(run.model, run.settings, run.steps, State(), 1).to(device)
    return training, Parcel(run.steps[0]).to(device)


@pytest.mark.parametrize("model", ["tagnn", "tagnn_plus", "narm", "i3gn", "binn", "a_pgnn"])
def test_a_parcel_holds_its_step_unchanged(demo, tmp_path, model):
    step = DescentRun(parse(Settings, [f"model={model}", f"output={tmp_path}"]), demo).steps[0]
    torch.testing.assert_close(pickle.loads(pickle.dumps(Parcel(step))).to("cpu"), step, rtol=0, atol=0)


@pytest.mark.parametrize("model", ["tagnn", "tagnn_plus"])
def test_the_loss_and_its_gradients_read_no_value_on_the_host(demo, tmp_path, model):
    training, step = stepper(demo, tmp_path, model, "meta")  # Its tensors have no values to read.
    training.training_step(step).backward()
    assert all(parameter.grad.shape == parameter.shape for parameter in training.parameters())


@needs_gpus(1)
@pytest.mark.parametrize("model", ["tagnn", "tagnn_plus"])
def test_a_step_never_waits_for_the_gpu(demo, tmp_path, model):
    training, step = stepper(demo, tmp_path, model, "cuda")
    optimizer, before = training.configure_optimizers(), training.weights()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            loss = training.training_step(step)
        loss.backward()
        optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(training.weights()["embedding"], before["embedding"])


@pytest.mark.parametrize("gpus", [pytest.param(count, marks=needs_gpus(count)) for count in (1, 2)])
@pytest.mark.parametrize("model", ["tagnn", "tagnn_plus"])
def test_gpus_train_as_a_cpu_does(demo, tmp_path, model, gpus):
    recipe = [f"data.prepared={demo.folder}", f"model={model}", "trainer.max_steps=20", "logger=disabled", *EXACT]
    succeed("tagnn.train", *recipe, f"output={tmp_path / 'cpu'}", "trainer.accelerator=cpu")
    succeed("tagnn.train", *recipe, f"output={tmp_path / 'gpu'}", "trainer=gpu", f"trainer.devices={gpus}")
    assert_same_weights(tmp_path / "cpu", tmp_path / "gpu")


@needs_gpus(1)
@pytest.mark.parametrize("model", ["tagnn_plus", "tagnn", "narm", "i3gn", "binn", "a_pgnn"])
def test_a_model_from_a_gpu_clears_pop_and_recommends_on_a_cpu(demo, tmp_path, model):
    def trained(name, *more):
        return train(parse(Settings, [f"model={name}", f"output={tmp_path / name}", *more]), demo)

    folder, metrics = trained(model, "trainer=gpu", "trainer.max_epochs=5")
    assert metrics["test"]["recall@20"] > 2 * trained("pop")[1]["test"]["recall@20"]
    recommender = Recommender.load(folder / "model")
    assert not recommender.recommend(recommender.engine.store.items.names([0]).to_pylist()).fallback

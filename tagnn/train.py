"""Train a model, score it, and write its model folder. The log is prepared first if need be.

python -m tagnn.train data.path=LOG output=RUN
python -m tagnn.train +experiment=tmall data.path=LOG
python -m tagnn.train data.prepared=FOLDER trainer.devices=8 trainer.num_nodes=4
python -m tagnn.train data.path=LOG init_from=OLD_RUN/model output=RUN
"""

import sys
from typing import Any

from tagnn import cli
from tagnn.config import Settings
from tagnn.training.launch import as_launched


def main(settings: Settings) -> None:
    cli.require("train", "pytorch_lightning")
    from tagnn.training.implied import with_implied
    from tagnn.training.inputs import prepared_for

    settings = as_launched(with_implied(settings, sys.argv[1:]))
    prepared = prepared_for(settings, sys.argv[1:])
    from tagnn.training.stages import train

    if result := train(settings, prepared):
        folder, metrics = result
        print(table(metrics) if "test" in metrics else f"Saved {metrics['saved']}.")
        print(f"Wrote {folder / 'metrics.json'} and {folder / 'model'}")
        arguments = (f"model_dir={folder / 'model'}", "input=SESSIONS.csv", "output=recommendations.csv")
        print("Next:", cli.command_line("tagnn.recommend", *arguments))


def table(metrics: dict[str, Any]) -> str:
    lines = [f"\n{metrics['model']:<14}{'validation':>12}{'test':>12}"]
    for name in metrics["test"]:
        form = ">12," if name == "samples" else ">12.4f"
        lines.append(f"{name:<14}{metrics['validation'][name]:{form}}{metrics['test'][name]:{form}}")
    done = metrics["train"]
    lines.append(f"{done['epochs']:.1f} epochs in {done['seconds']:.0f} s, {done['samples_per_second']:,.0f} samples/s")
    if "final" in metrics:
        lines.append("These figures are from before the final pass. The saved model has also learnt both periods.")
    return "\n".join(lines)


if __name__ == "__main__":
    cli.run(main, Settings, __doc__)

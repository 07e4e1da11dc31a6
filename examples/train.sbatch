#!/usr/bin/env bash
# sbatch examples/train.sbatch data.prepared=DIR output=RUN
# DIR and RUN must be shared by the nodes. Submit it again to resume.
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=5
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue

srun --kill-on-bad-exit python -m tagnn.train model=tagnn_plus_large_batch trainer=gpu "$@"

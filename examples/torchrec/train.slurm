#!/usr/bin/env bash
# Trains the TorchRec example under Slurm. Submit it from the repository's root, with the Python
# environment active and visible on every node:
#   sbatch examples/torchrec/train.slurm path/to/ml-latest-small [--epochs N ...]
# Without GPUs, drop --gpus-per-node and set WORKERS to the processes wanted on each node.
#SBATCH --job-name=tote-dlrm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=00:20:00
set -euo pipefail

first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# One launcher on each node starts a worker for each of its GPUs. Newer srun does not inherit
# the job's CPU count.
srun --kill-on-bad-exit --cpus-per-task "$SLURM_CPUS_PER_TASK" \
  python -m tote.compat -m torch.distributed.run \
  --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${WORKERS:-gpu}" \
  --rdzv-backend c10d --rdzv-endpoint "$first:${PORT:-29500}" --rdzv-id "$SLURM_JOB_ID" \
  examples/torchrec/train.py "$@"

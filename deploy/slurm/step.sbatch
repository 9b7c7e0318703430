#!/usr/bin/env bash
# One step of `hemdag parts`, as array.sh submits it. To repeat just some parts:
#
#   sbatch --array=3,17 step.sbatch run corrected.zarr
#SBATCH --job-name=hemdag-part
#SBATCH --cpus-per-task=4
#SBATCH --mem=6G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Compiled kernels stay on the node.
export HEMDAG_CACHE_DIR=${HEMDAG_CACHE_DIR:-${TMPDIR:-/tmp}/hemdag-$UID}
exec hemdag parts "$@" ${SLURM_ARRAY_TASK_ID:+"$SLURM_ARRAY_TASK_ID"}

#!/usr/bin/env bash
# Runs a hemdag command and its Dask scheduler in a small job, which submits the workers' jobs:
#
#   sbatch dask.sbatch cluster.toml correct flat.zarr -o corrected.zarr
#
# If it is pre-empted, SLURM starts it again and it continues. After a time-out, submit it again.
#SBATCH --job-name=hemdag-driver
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:TERM@60
set -euo pipefail

config=${1:?usage: sbatch dask.sbatch CONFIG COMMAND...}
shift
# The workers' jobs inherit this environment, but ask for their own cores and memory.
unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_CPUS_PER_TASK
exec hemdag "$@" --cluster "$config"

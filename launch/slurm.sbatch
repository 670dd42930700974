#!/usr/bin/env bash
# sbatch launch/slurm.sbatch run.yaml [dotted.key=value ...]
# Submit this script from the checkout, with dstts's environment active. The job requeues itself until the run ends.
#SBATCH --job-name=dstts
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# The ranks write to this file when Slurm warns them of the time limit. srun's exit status cannot show that warning,
# because srun kills the remaining ranks when one exits, and may return the status of a killed rank.
DSTTS_REQUEUE_FILE=$(mktemp "$PWD/.requeue-$SLURM_JOB_ID-XXXXXX") || exit
export DSTTS_REQUEUE_FILE
trap 'rm -f "$DSTTS_REQUEUE_FILE"' EXIT

# srun starts one task for each GPU. Five minutes before the time limit, Slurm signals the tasks, and they save and exit.
srun --kill-on-bad-exit=1 python launch/train.py --config "$@"
status=$?

# The job is requeued only after the time limit warning. A finished run, `dstts stop` or an error ends the job.
# After pre-emption or the loss of a node, Slurm requeues by itself.
if [ "$status" -ne 0 ] && [ -s "$DSTTS_REQUEUE_FILE" ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

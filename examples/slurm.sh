#!/usr/bin/env bash
#SBATCH --array=1-8
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=04:00:00
#SBATCH --requeue
#
# Eight jobs of four workers share one study:  sbatch examples/slurm.sh DATA RUN postgresql://user@host/db
# RUN must lie on a shared file system with working flock. PostgreSQL's client reads the password
# from ~/.pgpass, which keeps it out of the process list. A job that is killed or requeued joins again.
set -euo pipefail
python -m stgraph_kd.tune "$1" --out "$2" --storage "$3" --trials "${TRIALS:-200}" --workers "${SLURM_CPUS_PER_TASK:-1}"

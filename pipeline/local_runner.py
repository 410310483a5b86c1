"""AFRA on this machine, through TFX's own command.

export AFRA_CONFIG=shop/afra.yaml AFRA_OUTPUT=out
tfx pipeline create --engine local --pipeline-path local_runner.py
tfx run create --engine local --pipeline-name NAME_IN_THE_CONFIG
"""

from afra.pipeline.console import exit_on_failure, show_progress
from afra.pipeline.environment import job_from_environment
from afra.pipeline.local import holding, launch
from afra.storage.memory import share_one_heap

if __name__ == "__main__":
    show_progress()
    share_one_heap()
    with exit_on_failure():
        job = job_from_environment()
        with holding(job.output):
            launch(job)

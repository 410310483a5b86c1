"""AFRA as a spec for Kubeflow Pipelines, through TFX's own command. The image is the config's `cluster.image`.

export AFRA_CONFIG=shop/afra.yaml AFRA_OUTPUT=gs://bucket/shop
tfx pipeline compile --engine kubeflow --pipeline-path kubeflow_runner.py
"""

from afra.pipeline.console import exit_on_failure, show_progress
from afra.pipeline.environment import job_from_environment
from afra.pipeline.kubeflow_spec import write_spec

if __name__ == "__main__":
    show_progress()
    with exit_on_failure():
        write_spec(job_from_environment())

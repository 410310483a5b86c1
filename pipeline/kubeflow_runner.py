"""AFRA as a spec for Kubeflow Pipelines 2, in the working folder. The image is the config's `cluster.image`.

export AFRA_CONFIG=shop/afra.yaml AFRA_OUTPUT=gs://bucket/shop
python kubeflow_runner.py

TFX's own command cannot do this: its Kubeflow engine writes the format of Kubeflow Pipelines 1.
"""

from afra.pipeline.console import exit_on_failure, show_progress
from afra.pipeline.environment import job_from_environment
from afra.pipeline.kubeflow_spec import write_spec

if __name__ == "__main__":
    show_progress()
    with exit_on_failure():
        print(write_spec(job_from_environment()))

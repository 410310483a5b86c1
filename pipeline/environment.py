"""The job of a runner file. The `tfx` command passes no arguments, so it comes from the environment."""

import os

from afra.components.job import Job
from afra.schemas.config_file import load_config
from afra.schemas.errors import InputError


def job_from_environment() -> Job:
    config, output = os.environ.get("AFRA_CONFIG"), os.environ.get("AFRA_OUTPUT")
    if not (config and output):
        raise InputError("set AFRA_CONFIG to the config file, and AFRA_OUTPUT to the output folder or URL")
    return Job.checked(load_config(config), output)

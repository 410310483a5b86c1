"""What each Beam runner must be told so that its workers have AFRA."""

import argparse
from collections.abc import Sequence

from afra.schemas.config.operations import Cluster

_DASK_RUNNER = "afra.pipeline.dask_runner.DaskRunner"


def cluster_beam_options(cluster: Cluster, image: str) -> list[str]:
    """The config's own options come last, and a later option overrides an earlier one."""
    if not cluster.beam_options:
        return []
    given = _parsed(cluster.beam_options)
    added = [f"--sdk_container_image={image}"]  # Dataflow's; with it, TFX also sends no package of itself
    if given.runner in ("flink", "spark", "portable") and not given.environment_type:
        added += ["--environment_type=DOCKER", f"--environment_config={image}"]
    if given.runner == "dataflow" and cluster.service_account:
        added.append(f"--service_account_email={cluster.service_account}")
    return added + with_dask_runner(cluster.beam_options)


def with_dask_runner(options: Sequence[str]) -> list[str]:
    """Beam does not know its Dask runner by a short name, and AFRA's jobs need a mended one."""
    return [*options, f"--runner={_DASK_RUNNER}"] if _parsed(options).runner == "dask" else list(options)


def _parsed(options: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--runner", nargs="?", type=lambda name: name.rpartition(".")[2].lower().removesuffix("runner"))
    parser.add_argument("--environment_type", nargs="?")
    return parser.parse_known_args(options)[0]

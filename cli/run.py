"""`afra run`"""

from afra.cli.options import ConfigFile, Models, OutputFolder, Overrides, read_config


def run(config: ConfigFile, output: OutputFolder, models: Models = "", overrides: Overrides = None) -> None:
    """Train, evaluate, gate and push, with the TFX pipeline on this machine."""
    from afra.cli.outcome import show_outcome
    from afra.pipeline.local import run_pipeline
    from afra.storage.registry import require_blessed

    loaded = read_config(config, models, overrides)
    metrics = run_pipeline(loaded, output)
    show_outcome(loaded, metrics, output)
    require_blessed(metrics)

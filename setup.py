"""Installs the top-level folders as afra.schemas, afra.models and so on, and api/ as afra itself."""

from pathlib import Path

from setuptools import find_packages, setup

LAYERS = ["schemas", "models", "serving", "components", "pipeline", "datasets", "cli"]
ROOT = Path(__file__).parent

setup(
    name="afra",
    version="0.1.0",
    description="A sequential recommender for shops, from event log to TF Serving in one TFX pipeline",
    license="Apache-2.0",
    python_requires="==3.10.*",
    packages=["afra", *(f"afra.{name}" for name in find_packages(include=[f"{layer}*" for layer in LAYERS]))],
    package_dir={"afra": "api", **{f"afra.{layer}": layer for layer in LAYERS}},
    package_data={"": ["*.html", "*.css", "*.jinja"]},
    # Every version is pinned, because pip cannot resolve TFX's ranges in any useful time.
    install_requires=(ROOT / "constraints.txt").read_text().splitlines(),
    entry_points={"console_scripts": ["afra = afra.cli.main:main"]},
)

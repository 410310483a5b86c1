"""Installs the top-level folders as afra.schemas, afra.models and so on, and api/ as afra itself."""

import platform
import re
import sys
from pathlib import Path

from setuptools import find_packages, setup

LAYERS = ["schemas", "storage", "data", "models", "serving", "evaluation", "components", "pipeline", "datasets", "cli"]
ROOT = Path(__file__).parent
# TFX and its compiled parts have no wheels elsewhere. Without them, all but running the pipeline works.
ONLY_X86_LINUX = re.compile(
    r"^(tfx|tfx-bsl|ml-metadata|ml-pipelines-sdk|tensorflow-(data-validation|model-analysis|transform))==.*",
    re.MULTILINE,
)

if sys.version_info[:2] != (3, 10):
    sys.exit(f"AFRA needs Python 3.10, the newest that TFX 1.15 supports, and this is {platform.python_version()}.")
if sys.platform == "win32":
    sys.exit("AFRA does not run on Windows itself: use WSL or the Dockerfile.")

pins = ONLY_X86_LINUX.sub(
    r'\g<0>; sys_platform == "linux" and platform_machine == "x86_64"', (ROOT / "constraints.txt").read_text()
)

setup(
    name="afra",
    version="0.1.0",
    description="A sequential recommender for shops, from event log to TF Serving in one TFX pipeline",
    license="Apache-2.0",
    python_requires="==3.10.*",
    packages=["afra", *(f"afra.{name}" for name in find_packages(include=[f"{layer}*" for layer in LAYERS]))],
    package_dir={"afra": "api", **{f"afra.{layer}": layer for layer in LAYERS}},
    package_data={"": ["*.html", "*.css", "*.jinja", "*.js"]},
    # Every version is pinned, because pip cannot resolve TFX's ranges in any useful time.
    install_requires=pins.splitlines(),
    extras_require={"text": re.findall(r"^\w.*", (ROOT / "requirements-text.in").read_text(), re.MULTILINE)},
    entry_points={"console_scripts": ["afra = afra.cli.main:main"]},
)

"""The output folder of format 1, and what its models answered."""

import json
import shutil
import tarfile
from pathlib import Path

FORMAT_1 = Path(__file__).parent / "format_1"
_RECORDED = json.loads((FORMAT_1 / "lists.json").read_text())
REQUESTS, LISTS = _RECORDED["requests"], _RECORDED["lists"]


def unpack(folder):
    """The config and the output folder of a copy under `folder`."""
    shutil.copytree(FORMAT_1 / "shop", folder / "shop")
    with tarfile.open(FORMAT_1 / "output.tar.xz") as archive:
        archive.extractall(folder / "out")
    return folder / "shop" / "afra.yaml", folder / "out"

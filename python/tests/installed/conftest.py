import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """$FUSEWRIGHT_PREFIX, or else this checkout's build, installed and then moved."""
    if "FUSEWRIGHT_PREFIX" in os.environ:
        return Path(os.environ["FUSEWRIGHT_PREFIX"]).resolve()
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.run(["cmake", "--install", ROOT / "build", "--prefix", folder / "old"], check=True)
    return (folder / "old").rename(folder / "new")

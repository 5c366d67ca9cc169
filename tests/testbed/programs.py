"""Programs that only some tests need, from conda-forge."""

import fcntl
import shutil
import subprocess
from pathlib import Path

from tests.testbed.engine import SetupError

FOLDER = Path(__file__).parents[2] / ".testbed" / "programs"


def program(package, name=None):
    """The path of a program, by default the one named as its package is. That is installed on first use."""
    path = FOLDER / package / "bin" / (name or package)
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            if not shutil.which("micromamba"):
                raise SetupError(f"This test needs {package}. Put micromamba on the PATH, and the test installs it.")
            create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
            subprocess.run([*create, "--prefix", FOLDER / package, package], check=True)
    return path

"""Programs that only some tests need, from conda-forge."""

import fcntl
import shutil
import subprocess
from pathlib import Path

from tests.testbed.engine import SetupError

FOLDER = Path(__file__).parents[2] / ".testbed" / "programs"


def program(name):
    """The path of the program in the package of the same name, which is installed on first use."""
    path = FOLDER / name / "bin" / name
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            if not shutil.which("micromamba"):
                raise SetupError(f"This test needs {name}. Put micromamba on the PATH, and the test installs it.")
            create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
            subprocess.run([*create, "--prefix", FOLDER / name, name], check=True)
    return path

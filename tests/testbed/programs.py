"""Programs that only some tests need, from conda-forge or from pinned Python packages."""

import fcntl
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.testbed.engine import SetupError

FOLDER = Path(__file__).parents[2] / ".testbed" / "programs"


@contextmanager
def installing():
    """One test process at a time."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def program(package, name=None, build=""):
    """The path of a program, by default the one named as its package is. That is installed on first use.

    `build` is a pattern for the build string of the package.
    """
    path = FOLDER / package / "bin" / (name or package)
    with installing():
        if not path.exists():
            if not shutil.which("micromamba"):
                raise SetupError(f"This test needs {package}. Put micromamba on the PATH, and the test installs it.")
            create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
            wanted = f"{package}=*={build}" if build else package
            subprocess.run([*create, "--prefix", FOLDER / package, wanted], check=True)
    return path


def python_programs(requirements):
    """The `bin` of a virtual environment that holds what this hashed requirements file pins."""
    folder = FOLDER / requirements.stem
    installed = folder / "installed.txt"
    with installing():
        if not installed.exists() or installed.read_bytes() != requirements.read_bytes():
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "-q", "--require-hashes", "-r", requirements], check=True)
            shutil.copy(requirements, installed)
    return folder / "bin"

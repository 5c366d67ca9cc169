"""Programs that only some tests need, from conda-forge or from pinned Python and npm packages."""

import fcntl
import os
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
            pinned = ("--require-hashes", "--no-deps", "-r", requirements)
            subprocess.run([folder / "bin/pip", "install", "-q", *pinned], check=True)
            shutil.copy(requirements, installed)
    return folder / "bin"


def node_packages(source):
    """A folder whose `node_modules` has what the `package-lock.json` in `source` pins."""
    folder, lock = FOLDER / source.name, (source / "package-lock.json").read_bytes()
    node, installed = program("nodejs", "node"), folder / "installed.json"
    with installing():
        if not installed.exists() or installed.read_bytes() != lock:
            shutil.copytree(source, folder, dirs_exist_ok=True)
            environment = os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
            install = [node.with_name("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(install, cwd=folder, env=environment, check=True)
            installed.write_bytes(lock)
    return folder


def node_program(script):
    """The command for a script whose packages are pinned by the `package-lock.json` beside it. It brings Node too."""
    folder = node_packages(script.parent)
    with installing():
        # Node looks for packages beside the script. Another test's process may be reading it.
        os.replace(shutil.copy(script, folder / "draft"), folder / script.name)
    return [program("nodejs", "node"), folder / script.name]

import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
BASE = "claude-code"  # Moving images between engines is slow, and one base shows as much as several.


def run(*command, **options):
    """Returns the standard output of a command that must succeed."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, (
        f"{command} exited with {done.returncode}\n{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
    )
    return done.stdout


def copy_checkout(target):
    """What a clone would hold if everything were committed: none of the developer's own settings or keys."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    return target

"""What comes out of a session: a patch, a verdict and a folder. Each has a session of its own."""

import base64
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator.checks.subject import TURN_SECONDS, Subject, expect


def repository(subject: Subject) -> None:
    """The bundle is made in a sandbox, since the server's host need not have git."""
    script = "git init -q; git add .; git commit -qm one; git bundle create -q - --all | base64"
    bundle = base64.b64decode(subject.script(script, {"old.txt": "old\n", ".gitignore": "built\n"}))
    upload = subject.client.post("/v1/files", files={"file": ("app.bundle", bundle)}).raise_for_status().json()
    with subject.new_session():
        subject.run("create new.txt new", fumehood_repository={"file_id": upload["id"]})
        check = "test -f new.txt && git log -1 --format=%s && exit 7"
        done = subject.run("run touch built; git rm -q old.txt && git commit -qm two", fumehood_check=check)
    verdict = done["metadata"]["fumehood_check"]
    expect((verdict["exit_code"], verdict["output"]) == (7, "two\n"), f"the check gave {verdict}")
    patch = subject.client.get(f"/v1/sessions/{done['metadata']['session_id']}/diff").raise_for_status().text
    changed = sorted(re.findall(r"^diff --git a/(\S+)", patch, re.MULTILINE))
    expect(changed == ["new.txt", "old.txt"], f"the patch changes {changed}")


def saved_folder(subject: Subject) -> None:
    with TemporaryDirectory(prefix="fumehood-check-") as name:
        out = Path(name)
        make = "run echo a | tee same.txt gone.txt > tool; chmod +x tool"
        _run(subject, out, make, "--harness", subject.harness)
        change = "run rm gone.txt; echo b > tool; ln -s tool link; mkdir venv; touch venv/python"
        said = _run(subject, out, change, "--continue", "--overwrite")
        held = {file.name: (file.read_text(), bool(file.stat().st_mode & 0o100)) for file in out.iterdir()}
    expect(held == {"same.txt": ("a\n", False), "tool": ("b\n", True)}, f"the folder holds {held}")
    told = said.rpartition("[session ")[2]  # What comes before it repeats the tasks.
    expect("link" in told and "venv" in told and "same.txt" not in told, f"it said {told!r}")


def _run(subject: Subject, out: Path, *arguments: str) -> str:
    """As a user would. Returns what it says on standard error."""
    key = subject.client.headers["authorization"].removeprefix("Bearer ")
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("FUMEHOOD_")}
    environment |= {"FUMEHOOD_URL": str(subject.client.base_url), "FUMEHOOD_KEY": key}
    command = [sys.executable, "-m", "orchestrator.cli", "run", "--timeout", str(TURN_SECONDS), "--out", str(out)]
    done = subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True, check=False)
    expect(done.returncode == 0, f"fumehood run exited with {done.returncode}: {done.stderr}")
    return done.stderr

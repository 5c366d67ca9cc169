"""Runs Codex once, and keeps in the given folder what it would otherwise make at each start."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

kept = Path(sys.argv[1])
(kept / "databases").mkdir(parents=True)
# By this hard link, a sandbox can tell that an image built on this one has not replaced Codex.
os.link(Path("/usr/local/bin/codex").resolve(), kept / "codex")
with tempfile.TemporaryDirectory(dir=Path.home()) as home:
    os.environ["CODEX_HOME"] = home
    (kept / "models.json").write_bytes(subprocess.check_output(["codex", "debug", "models"]))
    offline = ["--disable", "plugins", "--disable", "apps", "-c", "analytics.enabled=false"]
    subprocess.run(["codex", "app-server", *offline], stdin=subprocess.DEVNULL, check=True)
    for path in Path(home).glob("*.sqlite"):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            # These serve long lists of threads. A sandbox has few, and Codex rewrites each index five times a turn.
            plain = "SELECT name FROM sqlite_master WHERE tbl_name = 'threads' AND sql LIKE 'CREATE INDEX%'"
            for (index,) in database.execute(plain).fetchall():
                database.execute(f"DROP INDEX {index}")
            database.execute("VACUUM")
        shutil.copy(path, kept / "databases")

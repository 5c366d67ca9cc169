#!/usr/bin/python3 -I
"""pinned KIND FOLDER PACKAGE...: installs packages in FOLDER, and refuses any file that its pin does not describe.

    unpack  One npm package, without its dependencies. ARCH in its name or version stands for x64 or arm64.
    npm     npm packages and their dependencies. The commands of those named are linked into /usr/local/bin.
    pip     A virtual environment, from wheels.
    conda   conda-forge packages and their dependencies.

No package's install script runs. `fumehood images pin` writes the pins, by running this file with --pin.
"""

import asyncio
import base64
import hashlib
import importlib
import json
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

PINS = Path("/usr/local/share/fumehood/pins")
ARCH = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
CONDA_PLATFORMS = {"x64": "linux-64", "arm64": "linux-aarch64"}
ARCHES = tuple(CONDA_PLATFORMS)
RATTLER = ["py-rattler==0.30.0"]  # Installs conda packages. It does not stay in the image.
RENEW = "Run `fumehood images pin` on this image"

Packages = Sequence[str]
Hashes = dict[str, str]  # Of files, by the name under which their source has them.


class Refused(Exception):
    pass


class Absent(Refused):
    """The source answered, and has no such package."""


@cache
def scratch_root() -> TemporaryDirectory[str]:
    return TemporaryDirectory()


def scratch() -> Path:
    return Path(mkdtemp(dir=scratch_root().name))


def run(*command: str | Path, given: str = "") -> str:
    done = subprocess.run(command, input=given, capture_output=True, text=True, cwd=scratch_root().name)
    if done.returncode:
        kind = Absent if re.search(r"code (E404|ETARGET)\b", done.stderr) else Refused
        raise kind(f"{command[0]} failed:\n{done.stderr.strip()}")
    return done.stdout


def warn(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr, flush=True)


def read(name: str) -> str:
    if not (PINS / name).is_file():
        raise Refused(f"There is no pins/{name}. {RENEW}, and give its Dockerfile the line `COPY pins {PINS}`.")
    return (PINS / name).read_text("utf-8-sig")


def heading(packages: Packages) -> str:
    return f"# Written by `fumehood images pin` for {' '.join(packages)}"


def read_lines(name: str, packages: Packages) -> list[str]:
    first, *rest = read(name).splitlines() or [""]
    if first != heading(packages):
        raise Refused(f"pins/{name} is not for {' '.join(packages)}. {RENEW}.")
    return rest


def digest(path: Path, algorithm: str) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).digest()


def mismatch(name: str) -> Refused:
    return Refused(f"{name} does not have the hash that is pinned for it.")


# Pins that differ by architecture, as lines of ARCH NAME HASH.

Resolve = Callable[[Packages, str], Hashes]


def pin_arches(resolve: Resolve, packages: Packages) -> str:
    lines = [heading(packages)]
    for arch in ARCHES:
        try:
            lines += [f"{arch} {name} {value}" for name, value in sorted(resolve(packages, arch).items())]
        except Absent as error:
            if arch == ARCH:
                raise
            warn(f"{error} It has no pin there.")
            lines.append(f"{arch} unpinned")
    return "\n".join([*lines, ""])


def read_arch(name: str, resolve: Resolve, packages: Packages) -> Hashes:
    rows = [words[1:] for words in map(str.split, read_lines(name, packages)) if words[:1] == [ARCH]]
    if rows == [["unpinned"]]:  # The mirror that the pins were made from lacked it, which says little of this one.
        found = resolve(packages, ARCH)
        warn(f"{' '.join(packages)} has no pin for {ARCH}, so the registry's own hash is trusted. {RENEW}.")
        return found
    if not rows or any(len(row) != 2 for row in rows):
        raise Refused(f"pins/{name} has no valid line for {ARCH}. {RENEW}.")
    return {row[0]: row[1] for row in rows}


# npm


def npm(*arguments: str | Path) -> str:
    cache_folder = Path(scratch_root().name, "npm")
    return run("npm", *arguments, "--loglevel=error", "--ignore-scripts", f"--cache={cache_folder}")


def split_npm(package: str) -> tuple[str, str]:
    name, _, version = package.rpartition("@")
    if not name or not re.fullmatch(r"\d+\.\d+\.\d+[\w.+-]*", version):
        raise Refused(f"{package} is not NAME@VERSION, with an exact version.")
    return name, version


def extract(wanted: Sequence[tuple[str, str, Path]]) -> None:
    """Each is a package, its hash and its folder.

    `npm ci` will not do. It leaves out an optional package whose hash is wrong and succeeds, and it refuses a lock
    that was made from a mirror which lacked another platform's packages.
    """
    folder = scratch()
    npm("pack", f"--pack-destination={folder}", *sorted({package for package, _, _ in wanted}))
    found = {f"sha512-{base64.b64encode(digest(file, 'sha512')).decode()}": file for file in folder.iterdir()}
    for package, integrity, target in wanted:
        if integrity not in found:
            raise mismatch(package)
        target.mkdir(parents=True, exist_ok=True)
        run("tar", "-xzf", found[integrity], "-C", target, "--strip-components=1", "--no-same-owner")
        run("chmod", "-R", "a+rX,go-w", target)


def resolve_tarball(packages: Packages, arch: str) -> Hashes:
    if len(packages) != 1:
        raise Refused("`pinned unpack` takes one package.")
    package = packages[0].replace("ARCH", arch)
    split_npm(package)
    try:
        integrity = npm("view", package, "dist.integrity").strip()
    except Absent:
        raise Absent(f"The npm registry has no {package}, which {arch} needs.") from None
    if not integrity.startswith("sha512-"):
        raise Refused(f"{package} cannot be pinned: the registry gives no SHA-512 hash for it.")
    return {package: integrity}


def pin_unpack(packages: Packages) -> dict[str, str]:
    return {"tarballs.txt": pin_arches(resolve_tarball, packages)}


def install_unpack(folder: Path, packages: Packages) -> None:
    extract([(*pin, folder) for pin in read_arch("tarballs.txt", resolve_tarball, packages).items()])


def pin_npm(packages: Packages) -> dict[str, str]:
    folder = scratch()
    (folder / "package.json").write_text(json.dumps({"name": "pins", "dependencies": dict(map(split_npm, packages))}))
    npm("install", f"--prefix={folder}", "--package-lock-only", "--omit-lockfile-registry-resolved", "--no-audit")
    lock = json.loads((folder / "package-lock.json").read_text())
    for path, entry in list(lock["packages"].items())[1:]:
        if "version" not in entry:  # An optional package that the registry lacks.
            del lock["packages"][path]
        elif "resolved" in entry or not (entry.get("inBundle") or entry.get("integrity", "").startswith("sha512-")):
            raise Refused(f"{path} cannot be pinned: it does not come from the registry with a SHA-512 hash.")
        for prose in ("funding", "deprecated"):
            entry.pop(prose, None)
    return {"package-lock.json": json.dumps(lock, indent=2) + "\n"}


def fits(entry: dict[str, Any]) -> bool:
    """By npm's rule: a list names what is allowed, or after `!` what is not."""
    for key, ours in (("os", "linux"), ("cpu", ARCH), ("libc", "glibc")):
        listed = [entry[key]] if isinstance(entry.get(key), str) else entry.get(key, [])
        allowed = {each for each in listed if not each.startswith("!")}
        if f"!{ours}" in listed or (allowed and not allowed & {ours, "any"}):
            return False
    return True


def install_npm(folder: Path, packages: Packages) -> None:
    entries, named = json.loads(read("package-lock.json"))["packages"], dict(map(split_npm, packages))
    if entries.pop("")["dependencies"] != named:
        raise Refused(f"pins/package-lock.json is not for {' '.join(packages)}. {RENEW}.")
    wanted, foreign = [], list[str]()
    for path, entry in sorted(entries.items()):
        package = f"{entry.get('name') or path.rpartition('node_modules/')[2]}@{entry['version']}"
        if entry.get("inBundle") or path.startswith(tuple(foreign)):
            continue
        if fits(entry):
            wanted.append((package, entry.get("integrity", ""), folder / path))
        elif entry.get("optional"):
            foreign.append(f"{path}/")
        else:
            raise Refused(f"{package} is not made for Linux on {ARCH}.")
    extract(wanted)
    for name in named:
        for command, path in entries[f"node_modules/{name}"].get("bin", {}).items():
            program = folder / "node_modules" / name / path
            program.chmod(0o755)
            Path("/usr/local/bin", command).symlink_to(program)


# pip


def compile_pip(packages: Packages, *options: str) -> str:
    """For every platform, and every Python that a base may have. Building a source archive would fetch more."""
    fixed = ("--no-config", "--no-cache", "--no-header", "--no-annotate", "--only-binary=:all:", "--universal")
    return run("uv", "pip", "compile", "-", "--python-version=3.11", *fixed, *options, given="\n".join(packages))


def pin_pip(packages: Packages) -> dict[str, str]:
    return {"requirements.txt": f"{heading(packages)}\n{compile_pip(packages, '--generate-hashes')}"}


def pip_install(python: str | Path, lines: Sequence[str], *options: str) -> None:
    file = scratch() / "requirements.txt"
    file.write_text("\n".join(lines))
    fixed = ("--no-cache-dir", "--require-hashes", "--only-binary=:all:", "--no-deps")
    try:
        run("pip", "--python", python, "install", *fixed, *options, "--requirement", file)
    except Refused as error:
        # pip names the package before a list of hashes that can fill a screen.
        if wrong := re.search(r"DO NOT MATCH THE HASHES.*\n\s+(\S+)", str(error)):
            raise mismatch(wrong[1]) from None
        raise


def install_pip(folder: Path, packages: Packages) -> None:
    lines = read_lines("requirements.txt", packages)
    run(sys.executable, "-m", "venv", folder)
    pip_install(folder / "bin/python", lines)


# conda


def load_rattler(lines: Sequence[str]) -> None:
    sys.path.insert(0, str(scratch()))
    pip_install(sys.executable, lines, "--no-compile", f"--target={sys.path[0]}")


def resolve_conda(packages: Packages, arch: str) -> Hashes:
    rattler = importlib.import_module("rattler")
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in (("__glibc", "2.36"), ("__linux", "4.18"), ("__unix", "0"))
    ]
    gateway, platforms = rattler.Gateway(cache_dir=scratch()), [CONDA_PLATFORMS[arch], "noarch"]
    try:
        solving = rattler.solve(["conda-forge"], packages, gateway, platforms=platforms, virtual_packages=system)
        return {f"{each.subdir}/{each.file_name}": each.sha256.hex() for each in asyncio.run(solving)}
    except importlib.import_module("rattler.exceptions").SolverError:
        raise Absent(f"conda-forge has no {' '.join(packages)} that {arch} can install.") from None


def pin_conda(packages: Packages) -> dict[str, str]:
    tool = pin_pip(RATTLER)["requirements.txt"]
    load_rattler(tool.splitlines())
    return {"conda.txt": pin_arches(resolve_conda, packages), "rattler.txt": tool}


def install_conda(folder: Path, packages: Packages) -> None:
    load_rattler(read_lines("rattler.txt", RATTLER))
    rattler = importlib.import_module("rattler")
    pins, downloads = read_arch("conda.txt", resolve_conda, packages), scratch()
    urls = [rattler.Channel("conda-forge").base_url + name for name in pins]
    run("curl", "-fsSL", "--retry", "3", "--parallel", "--remote-name-all", "--output-dir", downloads, *urls)
    files = {name: downloads / Path(name).name for name in pins}
    for name, file in files.items():
        if digest(file, "sha256").hex() != pins[name]:
            raise mismatch(name)

    async def link() -> None:
        records = [await rattler.RepoDataRecord.from_package_archive(file) for file in files.values()]
        await rattler.install(records, folder, cache_dir=scratch(), show_progress=False)

    asyncio.run(link())


KINDS = {
    "unpack": (pin_unpack, install_unpack),
    "npm": (pin_npm, install_npm),
    "pip": (pin_pip, install_pip),
    "conda": (pin_conda, install_conda),
}


def newest(kind: str, package: str) -> str:
    """The version that the registry calls the latest."""
    if kind == "pip":
        return compile_pip([package.partition("==")[0]], "--no-deps").split()[0].partition("==")[2]
    if kind == "conda":
        raise Refused("Name the version to try: conda-forge marks none as the latest.")
    return npm("view", package.replace("ARCH", ARCH).rpartition("@")[0], "version").strip()


def main(arguments: list[str]) -> None:
    if ARCH not in ARCHES:
        raise Refused(f"Images are made for x86-64 and arm64, and this engine runs on {ARCH}.")
    match arguments:
        case ["--pin", kind, *packages] if kind in KINDS and packages:
            print(json.dumps(KINDS[kind][0](packages)))
        case ["--newest", kind, package] if kind in KINDS:
            print(json.dumps(newest(kind, package)))
        case [kind, folder, *packages] if kind in KINDS and packages:
            KINDS[kind][1](Path(folder).absolute(), packages)
        case _:
            raise Refused(f"Cannot make sense of `pinned {shlex.join(arguments)}`.\n{__doc__}")


if __name__ == "__main__":
    try:
        with scratch_root():
            main(sys.argv[1:])
    except (Refused, OSError) as refusal:
        sys.exit(str(refusal))

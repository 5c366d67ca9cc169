"""install_conda_package.py SPEC FOLDER: installs one conda-forge package and the libraries it needs."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(spec: str, folder: str) -> None:
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=False)


asyncio.run(main(*sys.argv[1:]))

"""python3 made_tree.py FOLDER COUNT: 250 MB in that many files, the same each time.

As in a project with its dependencies installed, most files are small and a few are large, a folder has about eight,
and nine in ten are under node_modules. No two are equal and none can be compressed, which spares the server nothing.
"""

import os
import random
import sys

TOTAL_BYTES = 250_000_000


def write(top, count):
    rng = random.Random(count)
    weights = [rng.lognormvariate(0, 2) for _ in range(count)]
    unit, folder = TOTAL_BYTES / sum(weights), ""
    for number, weight in enumerate(weights):
        if not number % 8:
            root = "src" if number < count // 10 else "node_modules"
            folder = f"{top}/{root}/package-{number // 320}/dist/part-{number // 64 % 5}/module-{number // 8 % 8}"
            os.makedirs(folder)
        with open(f"{folder}/source-file-{number}.js", "wb") as file:
            file.write(rng.randbytes(8 + int(weight * unit)))


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]))

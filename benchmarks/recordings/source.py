"""A public repository at one commit, and what the converters share."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

from topoloom.evaluation.recording import Manifest, RecordedWorker, Recording, Row

LISTED = "The provider's list price in late 2024"
ESTIMATED = "An estimate, from what hosts charged for a model of this size in late 2024"


class Source(NamedTuple):
    """A GitHub repository, which is cloned into `clones` when a file is first read."""

    clones: Path
    name: str
    commit: str

    def read(self, path):
        return self._git("show", f"{self.commit}:{path}")

    def json(self, path):
        return json.loads(self.read(path))

    def files(self, folder):
        listing = self._git("ls-tree", "-rz", "--name-only", self.commit, f"{folder}/")
        return listing.decode().split("\0")[:-1]

    def _git(self, *arguments):
        clone = self.clones / self.name
        if not clone.exists():
            # With no blobs, git downloads only the files that are read.
            url = f"https://github.com/{self.name}"
            subprocess.run(["git", "clone", "--bare", "--filter=blob:none", url, clone], check=True)
        return subprocess.check_output(["git", "-C", clone, *arguments])


def priced(listed, estimated):
    """Workers, from each name's list price as (in, out), and the names at each estimated price."""
    return (
        *(RecordedWorker(name, *price, LISTED) for name, price in listed.items()),
        *(
            RecordedWorker(name, price, price, ESTIMATED)
            for price, names in estimated.items()
            for name in names.split()
        ),
    )


def tokens(text):
    """An estimate, for sources that did not record their usage."""
    return round(len(text) / 4)


def recording(workers, rows, kind):
    """A recording in which a seeded fifth of the rows is marked `dev`, and the rest `train`."""
    whole = Recording(tuple(workers), tuple(rows), Manifest(kind=kind))
    dev = {row.task.id for row in whole.shuffled_split(0, 0.2)[1].rows}

    def marked(task):
        return task.model_copy(update={"split": "dev" if task.id in dev else "train"})

    return whole.having(Row(marked(row.task), row.outcomes) for row in whole.rows)

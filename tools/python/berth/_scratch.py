"""Temporary folders for recordings."""

import os
import shutil
import tempfile
from collections.abc import Callable


def make_folder() -> tuple[str, Callable[[], None]]:
    """Returns its path, and what removes it. A forked child inherits that, but leaves the folder alone."""
    folder, owner = tempfile.mkdtemp(prefix="berth-"), os.getpid()

    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return folder, remove

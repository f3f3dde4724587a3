"""Under `berth run`, this folder is first in PYTHONPATH, so the Pythons that the script starts run this.

That may be any Python, with or without Berth. It imports Berth only once it imports a runtime, or the
module with which it could set a limit.
"""

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow each start.
if TYPE_CHECKING:
    from typing import Any


class _FirstRuntime:
    def __init__(self) -> None:
        self.is_waiting = "BERTH_RUN" in os.environ

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if not self.is_waiting or name not in ("numpy", "torch", "cupy", "resource"):
            return None
        self.is_waiting = False
        from importlib.util import find_spec

        try:
            from berth._serving import join_job
        except ImportError:
            self.is_waiting = name == "resource"
            if name != "resource" and find_spec(name) is not None:
                sys.stderr.write("berth: " + sys.executable + " runs without Berth, which it cannot import\n")
            return None
        join_job()
        return find_spec(name)  # Anew, since Berth has put finders before this one.


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    sys.meta_path.insert(0, _FirstRuntime())
    # The environment may have a file of this name too.
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


_start()

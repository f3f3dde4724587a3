"""The `berth` command. `run` is here; the other commands are those of the compiled program."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        from berth import _run

        _run.main(sys.argv[2:])
        return
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execv(Path(__file__).parent / "bin" / "berth", ["berth", *sys.argv[1:]])


if __name__ == "__main__":
    main()

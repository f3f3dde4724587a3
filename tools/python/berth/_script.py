"""Runs a script or a module as Python itself would."""

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType


def run_as_main(name: str, arguments: list[str], *, is_module: bool) -> None:
    # It stays `__main__` for good, which `runpy`'s public functions would undo: threads, pools and exit
    # handlers go on pickling its classes after its last line.
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    sys.modules["__berth_main__"], sys.modules["__main__"] = sys.modules["__main__"], main
    sys.argv = [name, *arguments]
    has_own_folder = not getattr(sys.flags, "safe_path", False)
    if has_own_folder:
        del sys.path[0]
    path = os.path.abspath(name)
    run_module = vars(runpy)["_run_module_as_main"]
    try:
        if is_module:
            sys.path[:0] = [os.getcwd()] * has_own_folder
            run_module(name)
        elif pkgutil.get_importer(path) is not None:
            sys.path.insert(0, path)
            run_module("__main__", alter_argv=False)
        else:
            sys.path[:0] = [os.path.dirname(os.path.realpath(path))] * has_own_folder
            loader = SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __loader__=loader, __cached__=None)
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        _report(error)
        sys.exit(1)


def _report(error: Exception) -> None:
    """Without the frames of this runner."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)

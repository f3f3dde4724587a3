"""Builds and loads the shims, which must be compiled against the user's own PyTorch."""

import ctypes
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from berth._errors import Error

_HERE = Path(__file__).parent


@functools.cache
def load() -> ctypes.CDLL:
    """The shim for the PyTorch at hand. It is never unloaded."""
    return build_and_load(_HERE / "torch_shim.cpp", [])


def load_for_cuda() -> ctypes.CDLL:
    """PyTorch's whole CUDA allocator."""
    return build_and_load(_HERE / "cuda_shim/allocator.cpp", _cuda_flags())


def load_for_hook() -> ctypes.CDLL:
    """A shorter way through its pluggable one."""
    return build_and_load(_HERE / "torch_hook_shim.cpp", [*_cuda_flags(), "-ltorch_cuda"])


@functools.cache
def load_for_spilling() -> ctypes.CDLL:
    """What watches operators and saved tensors, on any device."""
    # The layout of `RecordFunction` hangs on this macro.
    flags = [] if sys.modules["torch"].version.debug else ["-DNDEBUG"]
    return build_and_load(_HERE / "spill_shim/spill_shim.cpp", [*flags, "-ltorch_cpu"])


def _cuda_flags() -> list[str]:
    import torch

    packages = Path(torch.__file__).parent.parent
    candidates = [
        packages / f"nvidia/cu{torch.version.cuda.partition('.')[0]}/include",
        packages / "nvidia/cuda_runtime/include",
        packages / "triton/backends/nvidia/include",  # NVIDIA's wheels lack the folder crt/.
        Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda") / "include",
    ]
    folders = [folder for folder in candidates if folder.is_dir()]
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        if not any((folder / header).exists() for folder in folders):
            raise Error(
                f"CUDA's header {header} is neither in PyTorch's wheels nor in CUDA_HOME", "unavailable"
            )
    return [*(f"-isystem{folder}" for folder in folders), "-lc10_cuda"]


def build_and_load(source: Path, own_flags: list[str]) -> ctypes.CDLL:
    import torch

    home = Path(torch.__file__).parent
    flags = [
        "-std=c++20",
        "-O2",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        "-fno-plt",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-isystem{home / 'include'}",
        # conda keeps them in the environment's own folder.
        f"-idirafter{home.parent.parent.parent.parent / 'include'}",
        f"-L{home / 'lib'}",
        "-lc10",
        *own_flags,
    ]
    identity = [
        torch.__version__,
        str(torch.version.git_version),
        *flags,
        *(path.read_text() for path in (source, _HERE / "torch_shim.h", *sorted(source.parent.glob("*.h*")))),
    ]
    digest = hashlib.sha256("\0".join(identity).encode()).hexdigest()[:16]
    library = _cache_folder() / f"torch-{torch.__version__}-{digest}.so"
    if not library.exists():
        _build(source, library, flags)
    return ctypes.CDLL(str(library))


def _cache_folder() -> Path:
    if given := os.environ.get("BERTH_CACHE"):
        return Path(given).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"


def _compiler() -> list[str]:
    given = shlex.split(os.environ.get("CXX", ""))
    for command in [given] if given else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise Error(
        "Berth compiles a small shim against your PyTorch at first use, and "
        + (f"there is no compiler {given[0]!r}, which CXX names" if given else "found no C++ compiler")
        + ". Install g++, or set CXX.",
        "unavailable",
    )


def _build(source: Path, library: Path, flags: list[str]) -> None:
    compiler = _compiler()
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        workshop = tempfile.TemporaryDirectory(dir=library.parent)
    except OSError as error:
        raise Error(
            f"cannot keep the PyTorch shim in {library.parent}: {error.strerror}. "
            "Set BERTH_CACHE to another folder.",
            "file_failure",
        ) from None
    print(f"berth: compiling a shim for this PyTorch, once, into {library.parent}", file=sys.stderr)
    # Several ranks may build at once, so the file gets its name only when it is whole.
    with workshop as folder:
        built = Path(folder) / library.name
        command = [*compiler, str(source), "-o", str(built), *flags]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode != 0:
            raise Error(
                f"the PyTorch shim did not compile:\n{shlex.join(command)}\n{result.stderr[-3000:]}",
                "unavailable",
            )
        built.replace(library)

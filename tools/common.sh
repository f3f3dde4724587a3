# What the scripts in this folder share. They source it; all that it prints goes to stderr.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=$root/build-python/conda/bin/python
# TORCH_VERSION, such as 2.11, chooses another CUDA build of PyTorch than the newest.
cuda_folder=$root/build-python/cuda${TORCH_VERSION:+-$TORCH_VERSION}
strict=OFF
[[ -z ${CI:-} ]] || strict=ON
# Compilers are a tenth faster with their heap in huge pages.
huge_heap=GLIBC_TUNABLES=glibc.malloc.hugetlb=1
# PyTorch comes without bytecode, and each of the tests' processes would spend seconds compiling it.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$root/build-python/bytecode

# Debian's names.
# shellcheck disable=SC2034
{
  build_packages=(g++ ccache cmake ninja-build libboost-dev libcli11-dev opencl-c-headers rapidjson-dev libxxhash-dev
    zlib1g-dev)
  test_packages=(liblz4-1 libzstd1 libgtest-dev libgmock-dev nlohmann-json3-dev ocl-icd-opencl-dev pocl-opencl-icd)
  bench_packages=(libbenchmark-dev libgoogle-perftools-dev libjemalloc-dev libmimalloc-dev ocl-icd-libopencl1
    pocl-opencl-icd)
  package_packages=(clang dpkg-dev file git pkg-config)
  sanitizer_packages=(clang libclang-rt-dev lld)
  lint_packages=(clang-format shellcheck)
  firmware_packages=(gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm)
}
firmware_flags=(-std=c++11 -fno-exceptions -fno-rtti -fno-threadsafe-statics -I"$root" -I"$root/policies/include"
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion ${CI:+-Werror})
cortex_m4_flags=(-mcpu=cortex-m4 -mthumb -Os)

say() { echo "berth: $*" >&2; }

# install_missing PACKAGE...
install_missing() {
  if ! command -v apt-get >/dev/null; then
    say "there is no apt-get here, so these or their equivalents must be installed already: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  say "installing what is missing, with apt-get: ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || {
      say "that needs root, and there is no sudo; as root, run: apt-get install ${missing[*]}"
      exit 2
    }
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq >&2 </dev/null || say "apt-get update failed; trying the lists at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}" >&2 </dev/null
}

# use_ccache FOLDER. Two builds under it share their objects if each is in the build/ of its sources.
use_ccache() {
  command -v ccache >/dev/null || return 0
  export CMAKE_{C,CXX}_COMPILER_LAUNCHER="env;$huge_heap;ccache" CCACHE_BASEDIR=$1 CCACHE_SLOPPINESS=pch_defines,time_macros
}

# pip_into FOLDER WHEEL, with the system's Python.
pip_into() {
  python3 -m pip --version >/dev/null 2>&1 || install_missing python3-pip
  python3 -m pip install --quiet --root-user-action=ignore --no-deps --target "$1" "$2" >&2
}

# conda_create FOLDER PACKAGE... makes FOLDER/conda from conda-forge, with conda's library for Python.
conda_create() {
  pip_into "$1/rattler" py-rattler==0.28.0
  PYTHONPATH=$1/rattler python3 - "$1/conda" "${@:2}" >&2 <<'END'
import asyncio, os, sys, rattler
records = asyncio.run(rattler.solve(["conda-forge"], sys.argv[2:], virtual_packages=rattler.VirtualPackage.detect()))
asyncio.run(rattler.install(records, sys.argv[1], show_progress=False))
os._exit(0)  # Its threads can crash an interpreter that shuts down in the usual way.
END
}

# Fetches a Python with PyTorch, NumPy and the Python tools.
install_python() {
  local conda=('python 3.12.*' 'pytorch-cpu 2.13.*' 'numpy 2.5.*' pip)
  local wheels=(mypy==2.5.0 nanobind==3.1.0 playwright==1.66.1 pytest==9.2.0 ruff==0.17.8 transformers==5.27.1)
  local versions=$root/build-python/versions
  [[ $(cat "$versions" 2>/dev/null) != "${conda[*]} ${wheels[*]}" ]] || return 0
  say "fetching: ${conda[*]} ${wheels[*]}"
  rm -rf "$root/build-python"
  conda_create "$root/build-python" "${conda[@]}"
  run_pip install "${wheels[@]}"
  echo "${conda[*]} ${wheels[*]}" >"$versions"
}

run_pip() { PIP_ROOT_USER_ACTION=ignore "$python" -m pip --quiet "$@" >&2; }

# copy_as_repository FOLDER makes a git repository of what a build needs, with the changes that are not committed.
copy_as_repository() {
  mkdir -p "$1"
  (cd "$root" && cp -r .gitignore CMake{Lists.txt,Presets.json} LICENSE README.md pyproject.toml api backends bench \
    cmake core docs examples policies tools "$1")
  git -C "$1" init --quiet --initial-branch=main
  git -C "$1" add .
  git -C "$1" -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit --quiet -m copy
}

# Builds a wheel in build-python/wheel from a git URL, as a user would, and installs it in that Python.
install_wheel() {
  local folder=$root/build-python tree
  install_missing "${build_packages[@]}" git
  install_python
  rm -rf "$folder/checkout"
  copy_as_repository "$folder/checkout"
  tree=$(git -C "$folder/checkout" rev-parse 'HEAD^{tree}')
  [[ $(cat "$folder/wheel/tree" 2>/dev/null) != "$tree" ]] || return 0
  say "building the wheel"
  rm -rf "$folder/wheel"
  # With the compiler and the layout of the release build, only the Python module is left to compile.
  use_ccache "$root"
  CXX=${CXX:-c++} TMPDIR=$folder run_pip wheel --no-cache-dir --wheel-dir "$folder/wheel" -C build-dir=build \
    -C "cmake.define.BERTH_WARNINGS_AS_ERRORS=$strict" "git+file://$folder/checkout"
  run_pip install --force-reinstall "$folder"/wheel/*.whl
  echo "$tree" >"$folder/wheel/tree"
}

# install_cuda_python [VERSION] makes another environment from that Python, with PyPI's CUDA build of PyTorch. It
# holds 6 GiB, which uv unpacks several times as fast as pip.
install_cuda_python() {
  local folder=$root/build-python/cuda${1:+-$1} uv=uv==0.13.8
  local wheels=("torch==${1:-2.16}.0" transformers==5.27.1 accelerate==1.16.0 cupy-cuda13x==14.2.0 pytest==9.2.0)
  install_python
  [[ $(cat "$folder/versions" 2>/dev/null) != "${wheels[*]}" ]] || return 0
  say "fetching: ${wheels[*]}"
  rm -rf "$folder"
  run_pip install "$uv"
  "$python" -m venv --without-pip "$folder"
  "$python" -m uv pip install --quiet --no-cache --python "$folder/bin/python" "${wheels[@]}" >&2
  echo "${wheels[*]}" >"$folder/versions"
}

# Gets all that on_stand_in needs: that environment, Berth's wheel in it, and the stand-in with the runtime API.
prepare_stand_in() {
  local folder=$root/build-python
  install_missing "${build_packages[@]}" "${test_packages[@]}"
  install_wheel
  install_cuda_python # The stand-in is always built with the newest one's headers.
  install_cuda_python "${TORCH_VERSION:-}"
  if ! cmp --silent "$folder/wheel/tree" "$cuda_folder/tree"; then
    run_pip --python "$cuda_folder/bin/python" install --force-reinstall --no-deps "$folder"/wheel/*.whl
    cp "$folder/wheel/tree" "$cuda_folder/tree"
  fi
  build test berth_stand_in_runtime
}

# on_stand_in COMMAND... runs it over the stand-in driver, where `python` is the one with CUDA PyTorch and can
# import stand_in. Call prepare_stand_in first.
on_stand_in() {
  local driver=$root/build/stand-in-runtime
  PATH=$cuda_folder/bin:$PATH PYTHONPATH=$root/tests/cuda_python${PYTHONPATH:+:$PYTHONPATH} \
    LD_PRELOAD=$driver/libcuda.so.1 LD_LIBRARY_PATH=$driver${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    BERTH_CACHE=$cuda_folder/shims CUPY_CACHE_DIR=$cuda_folder/kernels \
    TORCHINDUCTOR_CACHE_DIR=$cuda_folder/inductor TRITON_CACHE_DIR=$cuda_folder/triton \
    TORCHINDUCTOR_COMPILE_THREADS=1 PYTORCH_KERNEL_CACHE_PATH=$cuda_folder/kernels OMP_NUM_THREADS=1 "$@"
}

# Fetches the libraries that the adapters are tested against.
install_runtimes() {
  local folder=$root/build-runtimes
  local conda=('onnxruntime-cpp 1.24.2.* *cpu' 'dlpack 1.3.*' 'cccl 3.2.0.*') wheel=openvino==2026.5.1
  [[ $(cat "$folder/versions" 2>/dev/null) != "${conda[*]} $wheel" ]] || return 0
  say "fetching: ${conda[*]} $wheel"
  rm -rf "$folder"
  conda_create "$folder" "${conda[@]}"
  pip_into "$folder/wheels" "$wheel"
  echo "${conda[*]} $wheel" >"$folder/versions"
}

# Debian's clang-tidy spends most of its time in the system's headers, which this one passes over.
install_clang_tidy() {
  local folder=$root/build-tidy conda=('clang-tools 22.1.0.*' clang-22)
  [[ $(cat "$folder/versions" 2>/dev/null) != "${conda[*]}" ]] || return 0
  say "fetching: ${conda[*]}"
  rm -rf "$folder"
  conda_create "$folder" "${conda[@]}"
  echo "${conda[*]}" >"$folder/versions"
}

# run_on_cortex_m4 SOURCE [FLAG...] builds a program for the board of examples/firmware, and runs it under QEMU.
run_on_cortex_m4() {
  local board=$root/examples/firmware/cortex_m4 image=$root/build/firmware/image.elf
  mkdir -p "${image%/*}"
  # The C driver links no C++ library.
  arm-none-eabi-gcc "${firmware_flags[@]}" "${cortex_m4_flags[@]}" "$@" "$board.cpp" -T "$board.ld" -nostartfiles \
    --specs=nano.specs -Wl,--gc-sections -o "$image" || return 2
  timeout 300 qemu-system-arm -machine mps2-an386 -nodefaults -display none -kernel "$image" -chardev stdio,id=console \
    -semihosting-config enable=on,chardev=console </dev/null 2> >(grep -v 'has no peer' >&2)
}

# with_fixed_addresses COMMAND... Older sanitizer runtimes cannot cope with the widest address randomisation.
with_fixed_addresses() {
  if setarch --addr-no-randomize true 2>/dev/null; then setarch --addr-no-randomize "$@"; else "$@"; fi
}

# build PRESET [TARGET]. Warnings are errors where CI is set.
build() (
  cd "$root" || exit
  local log
  use_ccache "$root"
  log=$(cmake --preset "$1" -DBERTH_WARNINGS_AS_ERRORS="$strict" 2>&1) || {
    echo "$log" >&2
    exit 2
  }
  [[ $(cmake --build --preset "$1" --target "${2:-all}" -- -n) == *"no work to do"* ]] ||
    cmake --build --preset "$1" --target "${2:-all}" --parallel "$(nproc)" >&2 || exit 2
)

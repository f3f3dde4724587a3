#!/usr/bin/env bash
# Usage: programs.sh PREFIX
# Tests the first release's examples and plugins against the shared library that is installed in PREFIX.
# C programs and plugins are promised as binaries, so they get that release's headers. C++ programs get today's.
set -euo pipefail
# shellcheck source=common.sh
source "$(dirname "$0")/../../tools/common.sh"

release=182de94c32875b1916ca5b6d43b40d55bf3ccb24
prefix=$(realpath "$1")
libraries=$(dirname "$(find "$prefix" -name libberth.so)")

if ! git -C "$root" cat-file -e "$release" 2>/dev/null; then
  say "NOT RUN: the released examples cannot be tested without commit $release, which this checkout lacks."
  say "In a shallow clone, run: git fetch --unshallow. A copy with no history needs a clone."
  exit 0
fi
old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT
git -C "$root" archive "$release" | tar -x -C "$old"
cd "$old"

say "testing: the released C program and plugins, with the released headers"
headers=(-I{api/c,api/cpp,backends,core,policies}/include)
plugin=("${headers[@]}" -shared -fPIC -fvisibility=hidden)
gcc -std=c99 "${headers[@]}" examples/c_api.c -L"$libraries" -l:libberth.so.0 -Wl,-rpath,"$libraries" -o c_api
gcc -std=c99 "${plugin[@]}" examples/plugins/lowest.c -o lowest.so
gcc -std=c99 "${plugin[@]}" tests/api/plugins/toy_device.c -o toy.so
g++ -std=c++20 "${plugin[@]}" examples/plugins/buddy.cpp -o buddy.so
g++ -std=c++20 "${plugin[@]}" tests/api/plugins/slider.cpp -o slider.so
./c_api >/dev/null
for pair in lowest:host buddy:host slider:host compacting:toy; do
  "$prefix/bin/berth" check --plugin=./{lowest,toy,buddy,slider}.so --policy "${pair%:*}" --backend "${pair#*:}" \
    --steps 1000 >log || { cat log && false; }
  tail -n 1 log
done

say "testing: the released examples, with today's headers"
install_runtimes
{
  # Unoptimised, Thrust keeps calls of the CUDA runtime that it never makes.
  cmake -S examples -B build -G Ninja -DCMAKE_CXX_FLAGS=-O1 -DCMAKE_PREFIX_PATH="$prefix" \
    -DBERTH_RUNTIMES="$root/build-runtimes" \
    -DCMAKE_PROJECT_berth_examples_INCLUDE="$root/cmake/runtimes.cmake" && cmake --build build --parallel "$(nproc)"
} >log 2>&1 || { cat log && false; }
# Those that are left out repeat the runs of the plugins above.
ctest --test-dir build --parallel "$(nproc)" --output-on-failure --no-tests=error --exclude-regex '_on_(host|opencl)$' |
  sed -E '/^ *Start +[0-9]+:|Test +#[0-9]+: .* Passed /d'

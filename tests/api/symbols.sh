#!/usr/bin/env bash
# Usage: symbols.sh LIBRARY
# Fails unless the library's C functions, the headers' and those in api/abi/symbols.txt are the same.
set -euo pipefail
api=$(dirname "$0")/../../api/abi
export LC_ALL=C

listed() { grep -v '^#' "$api/symbols.txt"; }
tables=()
[[ $1 == *.a ]] || tables=(--dynamic)
diff <(listed) <(nm "${tables[@]}" --defined-only "$1" | awk '$2 == "T" && $3 ~ /^berth_/ { print $3 }' | sort -u)
diff <(listed) <(sed -nE '/^(static|typedef)/d; s/^[a-z_ ]+\*? (berth_[a-z_]+)\(.*/\1/p' "$api"/include/berth/*.h | sort)

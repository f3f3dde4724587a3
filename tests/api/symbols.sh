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
diff <(listed) <(sed -nE '/^(static|typedef)|berth_plugin_entry/d; s/^[a-z_ ]+\*? (berth_[a-z_]+)\(.*/\1/p' "$api"/include/berth/*.h | sort)

# A shared library must export none of the internals that no public header names, but for those of berth::check.
[[ $1 == *.a ]] && exit
internals=$(nm --dynamic --defined-only --demangle "$1" | sed -nE 's/^[0-9a-f]+ . berth::detail::(\w+).*/\1/p' | sort -u)
[[ -n $internals ]]
for name in $internals; do
  [[ $name =~ ^(assemble|has_usable_device|join|quote|suggestion|verify_bookkeeping)$ ]] ||
    grep -rqE "\b$name\(|(class|struct) $name( [:{f].*)?\{" "$api"/../../{core,backends,policies,api/*}/include ||
    { echo "berth::detail::$name is exported" && exit 1; }
done

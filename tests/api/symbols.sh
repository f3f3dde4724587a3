#!/usr/bin/env bash
# Usage: symbols.sh LIBRARY
# Fails unless the library exports what its headers declare, and no more. The C functions are also in api/abi/symbols.txt.
set -euo pipefail
api=$(dirname "$0")/../../api/abi
export LC_ALL=C

# functions LIBRARY VISIBILITY
functions() { readelf --wide --symbols "$1" | awk -v kind="FUNCGLOBAL$2" '$4 $5 $6 == kind && $7 != "UND" { print $8 }'; }
# The class or free function that each of Berth's C++ symbols belongs to.
owners() { c++filt | sed -nE "s/^berth::($1)(\w+).*/\2/p" | sort -u; }
# The firmware arena is all in its headers, and has a namespace of its own.
is_public() {
  grep -rqE --exclude='micro*.hpp' "^([^ /].* )?$1\(|^(class|struct) $1 [:{f]" "$api"/../../{core,backends,policies,api/*}/include
}

listed() { grep -v '^#' "$api/symbols.txt"; }
diff <(listed) <(functions "$1" DEFAULT | grep '^berth_' | sort -u)
diff <(listed) <(sed -nE '/^(static|typedef)|berth_plugin_entry/d; s/^[a-z_ ]+\*? (berth_[a-z_]+)\(.*/\1/p' "$api"/include/berth/*.h | sort)

hidden=$(functions "$1" HIDDEN | owners 'detail::|')
internals=$(functions "$1" DEFAULT | owners 'detail::')
[[ -n $internals && (-n $hidden || $1 != *.a) ]]
for name in $hidden; do
  ! is_public "$name" || { echo "$name is in a public header, and is not exported" && exit 1; }
done
# These few are for berth::check and the command.
for name in $internals; do
  [[ $name =~ ^(assemble|has_usable_device|join|pools_have_pages|quote|suggestion|verify_bookkeeping)$ ]] || is_public "$name" ||
    { echo "berth::detail::$name is exported" && exit 1; }
done

#!/usr/bin/env bash
# Usage: files.sh BERTH_COMMAND
# Fails unless the files that the first release wrote are read whole. Never write them again: see README.md.
set -euo pipefail
berth=$(realpath "$1")
cd "$(dirname "$0")"

# shows JSON TEXT...
shows() {
  for text in "${@:2}"; do
    grep -qE "^ *$text,?\$" <<<"$1" || { echo "there is no $text in: $1" && exit 1; }
  done
}

# Every row and every field comes out again as it did then.
"$berth" convert trace.csv | diff - trace.csv
"$berth" convert recording.csv | diff - converted.csv

shows "$("$berth" replay recording.csv --policy compacting --capacity 1MiB --json)" \
  '"format": "Berth recording"' '"events": 43' '"peak_live_bytes": 650000' '"moved_bytes": 900000'
shows "$("$berth" replay trace.csv --policy planned:plan=plan.csv --json)" \
  '"planned_allocations": 48' '"unplanned_allocations": 0' '"peak_reserved_bytes": 65366016'

#!/usr/bin/env bash
# wordcount and index on the eight books give their known hashes: alone, on three nodes and on four,
# through each node in turn. Usage: .ci/books.sh PROGRAM
set -euo pipefail

program=$(realpath "$1")
lab=$(mktemp -d)
pids=()
trap '((${#pids[@]} == 0)) || kill "${pids[@]}"; wait; rm -rf "$lab"' EXIT
cd "$(dirname "$0")/../../shared/data/gutenberg"

declare -A known=(
  [wordcount]=946d50eb7b7ce21b66cc3d5ebf2c5b376176b1662089f669cd3262581ff13501
  [index]=667d02dce99b9735814fe8b51e891c93da789df87b1f3f0f06b029878ef8a01f
)
passed=0

check() {
  local job=$1 hash
  shift
  hash=$("$program" "$@" 2>"$lab/err" | LC_ALL=C sort | sha256sum) || { cat "$lab/err"; exit 1; }
  [[ $hash == "${known[$job]}  -" ]] || { echo "wrong result from: $*"; exit 1; }
  passed=$((passed + 1))
}

for job in "${!known[@]}"; do check "$job" run --local "$job" pg-*.txt; done

for size in 3 4; do
  while ((${#pids[@]} < size)); do
    "$program" --socket-dir "$lab/sockets" --data-dir "$lab/${#pids[@]}" --slots 1 2>>"$lab/console" &
    pids+=($!)
  done
  for ((tries = 200; ; tries--)); do
    alive=$("$program" status --json --data-dir "$lab/0" 2>/dev/null | jq '[.nodes[] | select(.alive)] | length') || true
    [[ $alive != "$size" ]] || break
    ((tries > 0)) || { cat "$lab/console"; exit 1; }
    sleep 0.1
  done
  for ((node = 0; node < size; node++)); do
    for job in "${!known[@]}"; do
      check "$job" run "$job" pg-*.txt --data-dir "$lab/$node"
      id=$("$program" submit "$job" pg-*.txt --whole-files --data-dir "$lab/$node")
      check "$job" result "$id" --data-dir "$lab/$(((node + 1) % size))"
    done
  done
done
echo "books: $passed passed, 0 failed"

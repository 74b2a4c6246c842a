#!/usr/bin/env bash
# Submits a job to the leader of three nodes, kills that with -9 midway, and checks the result.
#
#   examples/demo.sh           three processes on Unix sockets; BUILT names a folder with a build to use
#   examples/demo.sh docker    the containers of compose.yaml, which are left running
set -euo pipefail
cd "$(dirname "$0")/.."

lab=$(mktemp -d /tmp/mr-demo.XXXXXX)
processes=()
trap 'kill "${processes[@]}" 2>/dev/null || true; wait; rm -rf "$lab"' EXIT

if [[ ${1:-} == docker ]]; then
  compose() { if docker compose version &>/dev/null; then docker compose "$@"; else docker-compose "$@"; fi; }
  compose up --detach
  read -ra nodes <<<"$(compose ps --quiet | cut -c1-12 | xargs)"
  job=/usr/local/lib/mr-node/slow_wordcount input=/tmp/words
  on() { docker exec "$1" mr-node "${@:2}"; }
  give_input() { docker exec --interactive "$1" tee "$input" <"$lab/words" >/dev/null; }
  pull_the_plug() { docker kill "$1" >/dev/null; }
  dashboard() { echo "http://$(docker port "$1" 7461)/?token=$(docker exec "$1" cat /data/dashboard-token)"; }
else
  [[ ${BUILT:-} ]] || cargo build --release --bins --examples
  built=${BUILT:-target/release} nodes=(0 1 2)
  job=$built/examples/slow_wordcount input=$lab/words
  for node in "${nodes[@]}"; do
    "$built/mr-node" --socket-dir "$lab/sockets" --data-dir "$lab/$node" --name "$node" --slots 2 2>/dev/null &
    processes+=($!)
  done
  on() { "$built/mr-node" --data-dir "$lab/$1" "${@:2}"; }
  give_input() { :; }
  dashboard() { on "$1" dashboard | grep -om1 'http://[^ ]*'; }
  pull_the_plug() { kill -9 "${processes[$1]}"; wait "${processes[$1]}" 2>/dev/null || true; }
fi

# Repeats a command until what it prints has at least $1 lines that match $2.
await() {
  for _ in $(seq 300); do
    (($("${@:3}" 2>/dev/null | grep -cE "$2") >= $1)) && return
    sleep 0.1
  done
  echo "Gave up waiting for: ${*:3}" >&2
  return 1
}

echo "== The nodes find each other"
await 3 'alive +voter' on "${nodes[0]}" status
status=$(on "${nodes[0]}" status)
echo "$status"
leader=$(sed -n 's/.*led by \(.*\)\./\1/p' <<<"$status")
for node in "${nodes[@]}"; do [[ $node == "$leader" ]] || survivor=$node; done

echo "Watch it at $(dashboard "$survivor")"

# Enough lines to keep every slot busy for about six seconds.
slots=$(awk -F'[ /]+' '$2 == "alive" { total += $5 } END { print total }' <<<"$status")
for line in $(seq $((slots * 60))); do echo "the cluster outlives leader $((line % 3))"; done >"$lab/words"
give_input "$leader"
id=$(on "$leader" submit "$job" "$input" --split-lines 10)
await 3 '^map.* done' on "$survivor" job "$id"

printf '\n== Killing the leader, %s, which took the job\n' "$leader"
on "$survivor" jobs
pull_the_plug "$leader"
on "$survivor" result "$id" | tee "$lab/result"

printf '\n== What happened\n'
on "$survivor" job "$id" | tee "$lab/report"
grep -q ' lost ' "$lab/report"
tr ' ' '\n' <"$lab/words" | LC_ALL=C sort | uniq -c | awk '{ print $2 "\t" $1 }' | cmp - "$lab/result"
printf '\nThe result is right: it matches sort | uniq -c.\n'

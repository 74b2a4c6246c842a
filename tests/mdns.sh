#!/usr/bin/env bash
# Three network namespaces on a bridge, given only the key, form one cluster by mDNS and run a job.
# Usage: tests/mdns.sh PROGRAM, as root, with iproute2 and jq. Nothing leaves the namespaces.
set -euo pipefail

program=$(realpath "$1")
lab=$(mktemp -d)
lan=mr$$
pids=()

stop_nodes() {
  ((${#pids[@]} == 0)) || kill -9 "${pids[@]}"
  wait 2>/dev/null
  pids=()
}

clean_up() {
  stop_nodes
  for host in switch 1 2 3; do ip netns delete "$lan-$host" || true; done
  rm -rf "$lab"
}
trap clean_up EXIT

ip netns add "$lan-switch"
ip -n "$lan-switch" link add lan up type bridge
for host in 1 2 3; do
  ip netns add "$lan-$host"
  ip -n "$lan-switch" link add "port$host" up master lan type veth peer name eth0 netns "$lan-$host"
  ip -n "$lan-$host" address add "10.77.0.$host/24" dev eth0
  ip -n "$lan-$host" link set eth0 up
  ip -n "$lan-$host" link set lo up
done

MR_KEY=$("$program" invite --key-file "$lab/key" 2>/dev/null | cut -d' ' -f3)
export MR_KEY

start() {
  ip netns exec "$lan-$1" "$program" --data-dir "$lab/$round/$1" 2>>"$lab/console" &
  pids+=($!)
}

millis() { echo $(($(date +%s%N) / 1000000)); }

# Waits until the first $1 nodes each report one same cluster, with a leader and all of them alive.
form() {
  local began views host
  began=$(millis)
  while (($(millis) - began <= 5000)); do
    views=$(for host in $(seq "$1"); do "$program" status --json --data-dir "$lab/$round/$host" 2>/dev/null || true; done)
    if jq -es --argjson n "$1" 'length == $n and (map(.cluster) | unique | length == 1)
        and all(.leader != null and ([.nodes[] | select(.alive)] | length == $n))' <<<"$views" >/dev/null; then
      echo "$round: a cluster of $1 in $(($(millis) - began)) ms"
      return
    fi
    sleep 0.05
  done
  echo "$round: no cluster of $1 within 5 s: $views" >&2
  cat "$lab/console" >&2
  return 1
}

seq 30000 >"$lab/numbers"
LC_ALL=C sort "$lab/numbers" >"$lab/expected"

for round in together one-by-one; do
  for host in 1 2 3; do
    start "$host"
    [[ $round == together && $host != 3 ]] || form "$host"
  done
  ip netns exec "$lan-1" "$program" run sort "$lab/numbers" --split-lines 1000 --reducers 3 \
    --node 10.77.0.2 --data-dir "$lab/$round/1" | cmp - "$lab/expected"
  "$program" job last --json --data-dir "$lab/$round/1" | jq -e '.state == "done"' >/dev/null
  stop_nodes
done
echo "mdns: 2 passed, 0 failed"

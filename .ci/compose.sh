#!/usr/bin/env bash
# Runs the compose demo on a base image made here, with the programs in the folder given.
set -euo pipefail
built=$(realpath "$1")
cd "$(dirname "$0")/.."

export COMPOSE_PROJECT_NAME=mrci$$ RUNTIME_IMAGE=mr-node-ci-debian BUILD_IMAGE=mr-node-ci-built
compose() { if docker compose version &>/dev/null; then docker compose "$@"; else docker-compose "$@"; fi; }
lab=$(mktemp -d)
trap 'compose down --volumes --rmi local; docker rmi "$BUILD_IMAGE" >/dev/null; rm -rf "$lab"' EXIT

if ! docker image inspect "$RUNTIME_IMAGE" &>/dev/null; then
  debootstrap --variant=minbase bookworm "$lab/root" >/dev/null
  tar -C "$lab/root" -c . | docker import - "$RUNTIME_IMAGE"
fi
install -Dt "$lab/image/built" "$built/mr-node" "$built/examples/slow_wordcount"
printf 'FROM %s\nCOPY built /built\n' "$RUNTIME_IMAGE" >"$lab/image/Dockerfile"
docker build --quiet --tag "$BUILD_IMAGE" "$lab/image"

examples/demo.sh docker | tee "$lab/demo"
link=$(grep -o 'http://127.0.0.1:.*' "$lab/demo")
curl --silent --show-error --fail --noproxy '*' --output "$lab/page" "$link"
grep -q '<title>' "$lab/page"
[[ $(compose ps --quiet | xargs -n1 docker port | grep -cv -- '-> 127.0.0.1:') == 0 ]]

# The killed node comes back, two more join, and all are healthy without being root.
compose up --detach --scale node=5
mapfile -t nodes < <(compose ps --quiet)
for ((tries = 60; ; tries--)); do
  healthy=$(docker inspect --format '{{.State.Health.Status}}' "${nodes[@]}" | grep -cx healthy) || true
  voters=$(docker exec "${nodes[0]}" mr-node status | grep -cE 'alive +voter') || true
  ((healthy != 5 || voters != 5)) || break
  ((tries > 0)) || { compose logs; exit 1; }
  sleep 1
done
[[ $(docker exec "${nodes[4]}" id -u) != 0 ]]
docker exec "${nodes[4]}" mr-node jobs | grep -q ' done '
echo "compose: 3 passed, 0 failed"

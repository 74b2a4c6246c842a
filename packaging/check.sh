#!/usr/bin/env bash
# Checks each way of installing the last commit, outside the checkout. It makes several release builds.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD lab=$(mktemp -d /tmp/mr-check.XXXXXX) node=
trap '[[ -z $node ]] || kill "$node"; rm -rf "$lab"' EXIT
export CARGO_TARGET_DIR=$checkout/target

git clone --quiet . "$lab/clone"
echo 'b a b' >"$lab/words"
cp examples/wordcount.js "$lab"
cd "$lab"

counts() { [[ $("$@" words) == $'a\t1\nb\t2' ]]; }

# The program runs a JavaScript job on a node, and serves the dashboard.
try() {
  "$1" --data-dir data --socket-dir sockets --http 127.0.0.1:0 2>/dev/null &
  node=$!
  for _ in $(seq 100); do
    if "$1" jobs --data-dir data &>/dev/null; then break; fi
    sleep 0.1
  done
  counts "$1" run --data-dir data wordcount.js
  link=$("$1" dashboard --data-dir data | grep -om1 'http://[^ ]*')
  curl --silent --show-error --fail --noproxy '*' --output page "$link" --output style "${link%%\?*}assets/style.css"
  grep -q '<title>' page
  test -s style
  kill "$node"
  wait "$node"
  node=
}

cargo install --quiet --locked --git "file://$lab/clone" --root installed mr-node
archive=$(clone/packaging/archive.sh "$lab")
tar -xzf "$archive"
(cd clone && cargo package --quiet --workspace --locked)
tar -xzf "$CARGO_TARGET_DIR"/package/mr-job-*.crate
rm -rf clone

try installed/bin/mr-node
echo "ok: cargo install"
try "${archive%.tar.gz}/mr-node"
bash -c "source ${archive%.tar.gz}/completions/mr-node && complete -p mr-node" >/dev/null
echo "ok: the archive"

cargo new --quiet --vcs none outside
cp "$checkout/examples/wordcount.rs" outside/src/main.rs
(cd outside && cargo add --quiet --path ../mr-job-* && cargo build --quiet)
counts installed/bin/mr-node run --local "$CARGO_TARGET_DIR/debug/outside"
echo "ok: the packages, and a Rust job built on one"

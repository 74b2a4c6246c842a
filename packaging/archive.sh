#!/usr/bin/env bash
# Builds a release archive for this platform in the folder given, or in target/, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."
out=$(realpath "${1:-target}") program=${CARGO_TARGET_DIR:-target}/release/mr-node

cargo build --release --locked --bin mr-node
name=$("$program" --version | tr ' ' -)-$(uname -m)-$(uname -s | tr '[:upper:]' '[:lower:]')
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

mkdir -p "$stage/$name/completions"
cp -R "$program" README.md CHANGELOG.md LICENSE docs examples packaging/mr-node.service "$stage/$name"
strip "$stage/$name/mr-node"
"$program" completions bash >"$stage/$name/completions/mr-node"
"$program" completions zsh >"$stage/$name/completions/_mr-node"
"$program" completions fish >"$stage/$name/completions/mr-node.fish"
tar -C "$stage" -czf "$out/$name.tar.gz" "$name"
echo "$out/$name.tar.gz"

"""Checks results by digest, and keeps the peers' digests for runs without them."""

import hashlib
import json
import os
import zlib
from pathlib import Path

from inputs import files
from processes import call, require


def digest(folder: Path, ordered: bool) -> str:
    """A digest of the lines in a folder. Without `ordered` it is a sum over them, so nothing needs sorting."""
    whole, total, length = hashlib.sha256(), 0, 0
    for path in files(folder):
        with path.open("rb") as file:
            while block := file.read(1 << 20) + file.readline():
                length += len(block)
                if ordered:
                    whole.update(block)
                else:
                    total += sum(map(zlib.crc32, block.split(b"\n")))
    require(length, "a result is empty, so comparing it would show nothing")
    return f"{length} bytes, {whole.hexdigest()[:32] if ordered else total}"


def require_sorted_copy(source: Path, result: Path) -> None:
    require(digest(result, ordered=False) == digest(source, ordered=False), "the result has other lines than the input")
    call(["sh", "-c", 'cat "$@" | sort -c', "-", *files(result)], env={**os.environ, "LC_ALL": "C"})


def require_text(result: Path, expected: bytes) -> None:
    require(b"".join(path.read_bytes() for path in files(result)) == expected, "the result is not the expected one")


def counts(result: Path) -> dict[bytes, int]:
    pairs = [line.split(b"\t") for path in files(result) for line in path.read_bytes().splitlines()]
    found = {key: int(count) for key, count in pairs}
    require(found and len(found) == len(pairs), "the result is empty, or repeats a key")
    return found


class References:
    """Digests on which a peer and mr-node agreed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.saved: dict[str, str] = json.loads(path.read_text()) if path.exists() else {}

    def save(self, key: str, value: str) -> None:
        self.saved[key] = value
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(self.saved, indent=1))
        draft.replace(self.path)

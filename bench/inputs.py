"""Makes each input once, and keeps it. An input is a folder of files, which appears whole or not at all."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from processes import call, require


@dataclass(frozen=True)
class Shape:
    #: One of the kinds in generate.py.
    kind: str
    #: Its size, as a multiple of `--mb`.
    share: float = 1
    files: int = 16
    gzip: bool = False


@dataclass
class Inputs:
    folder: Path
    python: Path
    mb: float
    seed: int

    def kept(self, name: str, write: Callable[[Path], object]) -> Path:
        source, draft = self.folder / name, self.folder / "draft"
        if not source.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            write(draft)
            draft.rename(source)
        return source

    def generated(self, shape: Shape) -> Path:
        name = f"{shape.kind}-{self.mb * shape.share:g}mb-{shape.files}{'gz' * shape.gzip}-seed{self.seed}"
        return self.kept(name, lambda draft: self.write(shape, draft))

    def write(self, shape: Shape, folder: Path) -> None:
        options = [f"--mb={self.mb * shape.share}", f"--seed={self.seed}", f"--files={shape.files}"]
        script = Path(__file__).with_name("generate.py")
        call([self.python, script, shape.kind, folder, *options, *["--gzip"] * shape.gzip])

    def numbers(self, count: int) -> Path:
        """One file with a line for each number from 1."""
        lines = "".join(f"{number + 1}\n" for number in range(count))
        return self.kept(f"numbers-{count}", lambda draft: (draft / "lines").write_text(lines))


def files(folder: Path) -> list[Path]:
    """The files of an input or a result, in order, without the markers that lie beside them."""
    return sorted(path for path in folder.rglob("[!._]*") if path.is_file())


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in files(folder))


def read_into_cache(source: Path) -> None:
    buffer = bytearray(1 << 20)
    for path in source.iterdir():
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def write_sample(source: Path, folder: Path) -> None:
    """Copies about the first megabyte of each file."""
    folder.mkdir()
    for path in files(source):
        with path.open("rb") as file:
            (folder / path.name).write_bytes(file.read(10**6) + file.readline())


def write_repeated(source: Path, folder: Path, times: int) -> None:
    """Writes each file's lines several times over, each time from another start so that no chunk repeats."""
    folder.mkdir()
    for path in files(source):
        lines = path.read_bytes()
        with (folder / path.name).open("wb") as file:
            for turn in range(times):
                cut = lines.index(b"\n", len(lines) * turn // times) + 1
                file.writelines([lines[cut:], lines[:cut]])


def require_disk(folder: Path, needed: float) -> None:
    free = shutil.disk_usage(folder).free
    require(free > needed, f"it needs {needed / 1e9:.0f} GB of disk, and {free / 1e9:.0f} GB are free")

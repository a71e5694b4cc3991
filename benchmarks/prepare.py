"""Time and peak memory of preparing images: `python -m benchmarks.prepare [COUNT...] [--source folder|csv|npz]`.

They are 5,000 MNIST digits, each moved in several ways, and one image in ten is a flipped copy of another. The folder
has them tinted and enlarged to 128×128 JPEGs, which are prepared at 64×64 in colour.
The table has a column a pixel. Each size runs in a new process, and the files are in the page cache.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.memory import peak_megabytes
from pipeline.data.preparing import prepare
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source

SIDE = 128


def moved_digits(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Images [count, 28, 28] and their labels."""
    digits = load_source(DataSettings(name="mnist-5k"))
    rounds, rows = np.divmod(np.arange(count), len(digits.labels))
    rows = np.random.default_rng(0).permutation(len(digits.labels))[rows]
    moves = zip(np.asarray(digits.images)[rows, 0], rounds // 5 - 2, rounds % 5 - 2, strict=True)
    images, labels = np.stack([np.roll(image, move, (0, 1)) for image, *move in moves]), digits.labels[rows]
    copies = np.arange(9, count, 10)
    images[copies], labels[copies] = images[copies - 1, :, ::-1], labels[copies - 1]
    return images, labels


def write_images(folder: Path, count: int) -> None:
    tints = np.random.default_rng(0).uniform(0.3, 1, (count // 10 + 1, 3))
    for number, (digit, label) in enumerate(zip(*moved_digits(count), strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        pixels = (digit[:, :, None] * tints[number // 10]).astype(np.uint8)
        Image.fromarray(pixels).resize((SIDE, SIDE)).save(folder / str(label) / f"{number}.jpg")


def write_pixels(file: Path, count: int) -> None:
    images, labels = moved_digits(count)
    if file.suffix == ".npz":
        np.savez_compressed(file, train_images=images, train_labels=labels)
    else:
        header = ",".join(["label", *(f"pixel{number}" for number in range(images[0].size))])
        np.savetxt(file, np.column_stack([labels, images.reshape(count, -1)]), "%d", ",", header=header, comments="")


def measure(source: str, images: Path, output: Path) -> tuple[float, float, float]:
    """Seconds, and the peak in MB before and after."""
    before, start = peak_megabytes(), time.perf_counter()
    settings = DataSettings(name=source, path=str(images))
    prepare(load_source(settings), settings, output)
    return time.perf_counter() - start, before, peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--source", choices=["folder", "csv", "npz"], default="folder")
    arguments = parser.parse_args()
    rows = [
        "| Images | Seconds | Images a second | Peak MB | Of which imports | Output MB |",
        "|---|---|---|---|---|---|",
    ]
    for count in arguments.counts:
        with (
            tempfile.TemporaryDirectory() as scratch,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            images, output = Path(scratch, f"images.{arguments.source}"), Path(scratch, "prepared")
            (write_images if arguments.source == "folder" else write_pixels)(images, count)
            seconds, before, peak = pool.submit(measure, arguments.source, images, output).result()
            written = sum(path.stat().st_size for path in output.iterdir()) / 1e6
        rows.append(
            f"| {count:,} | {seconds:.1f} | {count / seconds:,.0f} | {peak:.0f} | {before:.0f} | {written:,.0f} |"
        )
    print("\n".join(rows))


if __name__ == "__main__":
    main()

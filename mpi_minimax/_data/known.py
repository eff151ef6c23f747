"""Data sets known by name, and where their files are found."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from .._core.arrays import Floats
from .._core.errors import InputError, nearest
from .._io import Dataset, read_raw
from .._io.rows import Rows
from .._io.source import checksum

_PUBLISHER = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/"
_TIMEOUT_SECONDS = 20.0


class Published(NamedTuple):
    file: str
    sha256: str


# None stands for a set that comes with scikit-learn and needs no download.
KNOWN: dict[str, Published | None] = {
    "a9a": Published("a9a", "f5d5ffd8d865ff41328e7ee043e4b020816914ff6843ff15b98905ddbedce906"),
    "a9a.t": Published("a9a.t", "1f448a153f0320399a7e40836eb207655b0bde0f21fc941cc472193daa9f5de9"),
    "w8a": Published("w8a", "6a9fa8fd5f524303240a5db07d4b3d4a51e8b7b4b20a914105d8e3e8c81640f2"),
    "ijcnn1": Published(
        "ijcnn1.bz2", "450dee8470b168e47b9fae1fc160396b8a809c675737837fce3acd51dcdc0481"
    ),
    "digits": None,
}


def is_known(name: str) -> bool:
    return name in KNOWN


def read_known(name: str) -> Dataset:
    if KNOWN[name]:
        return cast(Dataset, read_raw(locate(name), format="libsvm"))
    features, labels = _digits()
    return Dataset(Rows.from_matrix(features), labels, None, None)


def known_checksum(name: str) -> str:
    if published := KNOWN[name]:
        return published.sha256  # `locate` has compared it
    return hashlib.sha256(b"".join(x.astype("<f8").tobytes() for x in _digits())).hexdigest()


def locate(name: str) -> Path:
    """The set's verified file: in MPI_MINIMAX_DATA, else in the cache, downloaded if need be."""
    if name not in KNOWN:
        raise InputError(
            f"{name} is not a known data set.", nearest(name, KNOWN), code="file-missing"
        )
    published = KNOWN[name]
    if published is None:
        return _digits_file()
    folder = os.environ.get("MPI_MINIMAX_DATA")
    if not folder or not os.access(path := Path(folder, published.file), os.F_OK):
        return _from_cache(name, published)
    if checksum(path) != published.sha256:
        raise InputError(
            f"{path} is not the published {name}: its checksum differs.",
            f"Remove it and run `mpi-minimax fetch {name}`, or give its path instead of the name "
            "to use it as it is.",
            code="file-damaged",
        )
    return path


def _from_cache(name: str, published: Published) -> Path:
    import pooch

    base = os.environ.get("MPI_MINIMAX_MIRROR") or _PUBLISHER
    url = f"{base.rstrip('/')}/{published.file}"
    cache = pooch.os_cache("mpi-minimax")
    download = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    try:
        return Path(
            pooch.retrieve(
                url, published.sha256, fname=published.file, path=cache, downloader=download
            )
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} could not be downloaded from {url} to {cache} ({error}).",
            f"Run `mpi-minimax fetch {name}` on a node with internet access, or set "
            f"MPI_MINIMAX_DATA to a folder that holds {published.file}.",
            code="download-failed",
        ) from None


def _digits_file() -> Path:
    from importlib.resources import files

    return Path(str(files("sklearn.datasets.data") / "digits.csv.gz"))


def _digits() -> tuple[Floats, Floats]:
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    return pixels / 16, digits.astype(np.float64)

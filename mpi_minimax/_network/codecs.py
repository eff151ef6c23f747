"""From the keys of a compression to what packs its messages."""

from typing import Any

import numpy as np

from .._core.arrays import Floats, Precision
from .._core.errors import InputError
from .._core.plugins import load, users_code
from .._core.random import Stream
from .._kernels.codecs import Called, Codec, Copies, Joined, Largest, Quantizer, Sampled
from .spec import Compression, Quantize, RandK, TopK, UsersScheme

_KEY = "network.compression.kind"
_PROBED_NUMBERS = 4096
_SCALARS = 2  # so few numbers beside a wider z, such as sums for a step, travel whole


class Compressor:
    def __init__(self, spec: Compression, dtype: Precision) -> None:
        self._spec, self._dtype, self.checksum = spec, dtype, ""
        if not isinstance(spec.scheme, UsersScheme):
            return
        kind, self.checksum = load(_KEY, spec.kind, "class", InputError)
        with users_code(spec.kind, InputError):
            self._own = kind(**spec.scheme.options or {})
        if not all(callable(getattr(self._own, name, None)) for name in ("encode", "decode")):
            raise InputError(
                f"{_KEY}: {spec.kind} needs the methods encode(self, v, random) and "
                "decode(self, data, size, random).",
                code="code-invalid",
            )

    def codec(self, width: int, dim: int, split: int = 0) -> Codec:
        """For a message of that width. One as wide as z, `dim`, is packed in two at `split`."""
        scheme, itemsize = self._spec.scheme, self._dtype.itemsize
        if split and width == dim:
            return Joined(self.codec(split, dim), self.codec(dim - split, dim))
        if width <= _SCALARS and width < dim:
            return Codec(width, itemsize)
        if isinstance(scheme, Quantize):
            return Quantizer(width, itemsize, scheme.bits)
        if isinstance(scheme, TopK):
            kind = Sampled if isinstance(scheme, RandK) else Largest
            return kind(width, itemsize, max(1, round(scheme.share * width)))
        return _users_codec(self._own, self._spec.kind, width, itemsize)

    def error(self, width: int) -> float:
        """‖v − C(v)‖ / ‖v‖, measured on Gaussian rows."""
        rows, codec = min(256, -(-_PROBED_NUMBERS // width)), self.codec(width, width)
        values = Stream.COMPRESSION.generator(0).standard_normal((rows, width)).astype(self._dtype)
        decoded, packed = np.zeros_like(values), np.zeros((rows, codec.size), np.uint8)
        copies = Copies(codec, decoded, np.arange(rows), rows, packed, 0, np.arange(0), packed)
        copies.encode(values, 0)
        copies.decode(0)
        return float(np.linalg.norm(values - decoded) / np.linalg.norm(values))


def _users_codec(own: Any, name: str, width: int, itemsize: int) -> Codec:
    """It is handed doubles in either precision, as it alone decides what its bytes hold."""
    bits = np.random.Philox(0)
    random, start = np.random.Generator(bits), bits.state

    def drawing(key: int) -> np.random.Generator:
        start["state"]["key"][0] = key  # far quicker than a new generator
        bits.state = start
        return random

    def encoded(row: Floats, key: int) -> bytes:
        with users_code(f"{name}.encode"):
            data = own.encode(np.asarray(row, np.float64), drawing(key))
        if not isinstance(data, bytes | bytearray | np.ndarray):
            fact = f"{name}.encode must return bytes, not {type(data).__name__}."
            raise InputError(fact, code="code-invalid")
        return data.tobytes() if isinstance(data, np.ndarray) else bytes(data)

    def to_bytes(row: Floats, key: int) -> bytes:
        if len(data := encoded(row, key)) != size:
            raise InputError(
                f"{name}.encode gave {size} bytes for one row of {width} numbers and {len(data)} "
                "for another.",
                "Pad them to one length: the receiver must know it in advance.",
                code="code-invalid",
            )
        return data

    def to_row(data: bytes, key: int) -> Floats:
        with users_code(f"{name}.decode"):
            row = np.asarray(own.decode(data, width, drawing(key)), np.float64)
        if row.shape != (width,):
            fact = f"{name}.decode must return {width} numbers, not shape {row.shape}."
            raise InputError(fact, code="code-invalid")
        return row

    size = len(encoded(np.cos(np.arange(width)), 0))
    if not size:
        raise InputError(f"{name}.encode returned no bytes.", code="code-invalid")
    return Called(width, itemsize, size, to_bytes, to_row)

"""A decoded frame, and what its header says about the meaning of its values."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Lut(NamedTuple):
    first: int  # the input that maps to the first entry
    bits: int
    data: bytes  # 16-bit entries; as bytes, so that a calibration can be hashed

    @property
    def table(self) -> NDArray[np.uint16]:
        return np.frombuffer(self.data, np.uint16)

    def look_up(self, values: Array) -> NDArray[np.uint16]:
        """Values beyond either end take that end's entry."""
        if values.dtype.kind == "f":
            values = np.floor(np.nan_to_num(values).clip(-(1 << 20), 1 << 20))
        return self.table.take(values.astype(np.int64) - self.first, mode="clip")


class FileWindow(NamedTuple):
    centre: float
    width: float
    function: str  # LINEAR, LINEAR_EXACT or SIGMOID


class Calibration(NamedTuple):
    slope: float = 1
    intercept: float = 0
    modality_lut: Lut | None = None
    padding: tuple[float, float] | None = None  # the lowest and highest stored value that pads
    inverted: bool = False
    voi: Lut | FileWindow | None = None
    is_ct: bool = False
    is_hu: bool = False
    wrapped: bool = False  # negative values are stored modulo 4096

    def modality_values(self, stored: Array) -> NDArray[np.float64]:
        """Hounsfield units, for CT."""
        if self.modality_lut:
            return self.modality_lut.look_up(stored).astype(np.float64)
        values = stored.astype(np.float64)
        if self.wrapped:
            return (values + 1000) % 4096 - 1000
        return values * self.slope + self.intercept

    def is_padding(self, stored: Array) -> NDArray[np.bool_]:
        low, high = self.padding or (1, 0)
        return (stored >= low) & (stored <= high)


class Frame(NamedTuple):
    stored: Array  # (rows, columns), or RGB with a last axis of 3
    calibration: Calibration | None  # None for colour
    bits: int
    notes: frozenset[str] = frozenset()

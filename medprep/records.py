"""What is known of each source. Workers return records, and the journal stores them.

They are stored as JSON arrays: a new field goes at the end and has a default.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import chain, count
from typing import Any, Literal

import msgspec
from msgspec import Struct

Vector = tuple[float, ...]
Status = Literal["ok", "skipped", "failed"]
Kind = Literal["slice", "projection", "mosaic", "segmentation"]

REVISION = 1
"""Raised whenever a file is read differently than before. Older records are then read again."""

DAY = 86_400

TRAITS = (
    "ImageType",
    "EchoNumbers",
    "EchoTime",
    "ConvolutionKernel",
    "TemporalPositionIdentifier",
    "DiffusionBValue",
    "AcquisitionNumber",
    "ReferencedSegmentNumber",
    "DiffusionGradientOrientation",
    "AcquisitionOrder",
    "InversionTime",
    "TriggerTime",
    "FlipAngle",
    "ImageLaterality",
    "ViewPosition",
)
"""What can differ between frames at one position. They are stored by place: add at the end."""


class Plane(Struct, array_like=True, gc=False, frozen=True):
    """Where one frame lies in the patient, in millimetres."""

    position: Vector | None = None
    orientation: Vector | None = None
    spacing: tuple[float, float] | None = None  # between rows, between columns
    aspect: tuple[float, float] | None = None  # a pixel's shape, where its size is unknown
    phase: str = ""  # its values of `TRAITS`, then its dimension indices, joined by `|`
    time: float | None = None  # of its acquisition, in seconds; only differences have a meaning

    @property
    def traits(self) -> Mapping[str, str]:
        """What can tell it from other frames at its position, by name."""
        return _named_traits(self.phase)


@lru_cache(maxsize=4096)
def _named_traits(phase: str) -> Mapping[str, str]:
    names = chain(TRAITS, (f"DimensionIndex{number}" for number in count(1)))
    return {name: value for name, value in zip(names, phase.split("|"), strict=False) if value}


class Image(Struct, array_like=True, gc=False):
    """What a header says. Identifiers are already under the privacy level."""

    rows: int
    columns: int
    planes: list[Plane]  # one for each frame
    colour: bool = False
    patient: str = ""
    study: str = ""
    series: str = ""
    instance: str = ""
    modality: str = ""
    number: int | None = None
    syntax: str = ""
    manufacturer: str = ""
    model: str = ""
    frame_of_reference: str = ""
    kind: Kind = "slice"
    when: int = 0  # the recipe's [[when]] table that it meets, counted from 1
    pixel_sample: int = 0  # digest of the start of its pixel data; 0 if that is cut short

    @property
    def stands_alone(self) -> bool:
        """Whether it has no neighbours in other files, as a radiograph has none."""
        return self.kind in ("projection", "mosaic")


class LabelFile(Struct, array_like=True, gc=False):
    """A file of labels, and the UIDs that it refers to, under the privacy level."""

    format: str  # RTSTRUCT, SEG, NIfTI or NRRD
    series: tuple[str, ...] = ()
    instances: tuple[str, ...] = ()  # a sample of them
    frames_of_reference: tuple[str, ...] = ()


class Greys(Struct, array_like=True, gc=False):
    """A slice's output values, measured on a sparse grid; one number for each channel."""

    mean: Vector
    deviation: Vector
    lowest_share: float  # of pixels at the lowest value in all channels: black, once windowed
    highest_share: float


class Slice(Struct, array_like=True, gc=False):
    """One frame as it was written: a row of the manifest."""

    frame: int
    size: tuple[int, int]
    mapping: Vector  # scale_y, scale_x, offset_y, offset_x
    crop: tuple[int, int, int, int] | None
    notes: tuple[str, ...]
    pixels: str  # digest of the stored values: equal for identical images
    greys: Greys
    key: str  # digest of all that it was made from
    place: int | None = None  # in its stack, where slices were picked or resampled


class Output(Struct, array_like=True, gc=False):
    """A file that medprep wrote."""

    name: str  # after the prefix
    format: str
    frame: int
    key: str  # digest of all that it was made from; blank if the file is not to be trusted
    size: int
    digest: str
    notes: tuple[str, ...] = ()


class Record(Struct, array_like=True, gc=False):
    """All that is known of one source."""

    source: str
    stamp: str  # changes when the source does
    asked: str  # digest of the request that this answers
    status: Status = "ok"
    reason: str = ""
    message: str = ""
    notes: tuple[str, ...] = ()
    image: Image | None = None
    slices: list[Slice] = []
    outputs: list[Output] = []
    tags: dict[str, str] = {}
    made: str = ""  # digest of the request and the source's boxes; blank until it is converted
    revision: int = 0  # of the rules by which its header was read; see `dicom.upgrade`
    correction: str = ""  # what an older version got wrong in it; a part of its outputs' keys

    @property
    def is_placed(self) -> bool:
        """Whether its frames have places in a stack, though not all need have been written."""
        return self.status == "ok" or self.reason in ("not-sampled", "uneven-spacing")


class StackRecord(Struct, array_like=True, gc=False):
    """The files that hold a whole stack."""

    made: str  # digest of the request and of all its sources
    sources: list[str]
    outputs: list[Output]
    notes: tuple[str, ...] = ()


class RunRecord(Struct, array_like=True, gc=False):
    """The latest run, or the latest of one shard."""

    settings: dict[str, Any]
    asked: str
    key: str  # tells pseudonym keys apart, and reveals nothing of them; blank without one
    started: float
    choices: dict[str, Any]  # as the saved recipe records them
    version: str  # of the medprep that began it
    finished: bool = False
    tree: str = ""  # of a shard that takes stacks: digest of all the sources that it divided
    boxes: str = ""  # of a shard: digest of its box table


encode = msgspec.json.Encoder().encode
decode_record = msgspec.json.Decoder(Record).decode
decode_stack = msgspec.json.Decoder(StackRecord).decode
decode_run = msgspec.json.Decoder(RunRecord).decode
decode_output = msgspec.json.Decoder(Output).decode

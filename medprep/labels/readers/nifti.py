"""NIfTI-1 and NIfTI-2 label volumes, with the names that TotalSegmentator keeps in them."""

import gzip
import html
import io
import math
import re
from collections.abc import Iterator
from typing import IO, Any, cast

import numpy as np

from medprep.errors import InputError, import_extra
from medprep.file_formats import nifti_version
from medprep.imaging.frame import Array
from medprep.imaging.grid import Grid
from medprep.labels.annotation import Labels, clean_name
from medprep.labels.readers import label_map
from medprep.labels.readers.file import LabelFile

NAME = "NIfTI"
_GZIP = b"\x1f\x8b"
_LONGEST_HEADER = 16 << 20  # with its extensions
_LABEL = re.compile(
    r'<Label [^<>]*?Key="([0-9]{1,9})"[^<>]*>(?:<!\[CDATA\[([^\n]{0,999}?)\]\]>|([^<]*))'
)
_MILLIMETRES = {1: 1000, 3: 0.001}  # in a metre and a micron, by their codes


def matches(file: LabelFile) -> bool:
    return bool(nifti_version(file.head)) or file.is_named(".nii", ".nii.gz")


def read(file: LabelFile) -> Labels:
    """Return an annotation for each value. A fourth axis holds channels."""
    nibabel = import_extra("nibabel", "labels", "Reading NIfTI")
    if not (version := nifti_version(file.head)):
        raise InputError("damaged", "it has no NIfTI header; export it again")
    kind = nibabel.Nifti1Header if version == 1 else nibabel.Nifti2Header
    header = kind(_open(file).read(kind.sizeof_hdr), check=False)
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    columns, rows, slices = (*shape, 1, 1)[:3]
    label_map.check_shape(shape, rows * columns)
    if dtype.kind not in "iuf":
        raise InputError("not-a-label", "it holds colours or complex numbers, and not classes")
    offset = max(header.get_data_offset(), kind.single_vox_offset)
    slope, intercept = header.get_slope_inter()

    def planes() -> Iterator[tuple[int, Array]]:
        stream = _open(file)
        stream.seek(offset)
        for index in range(slices * math.prod(shape[3:])):
            plane = label_map.read_array(stream, dtype, (rows, columns))
            is_scaled = slope not in (None, 1) or intercept
            yield index // slices, plane * np.float32(slope) + intercept if is_scaled else plane
        stream.read(1)  # at its end, gzip checks what it gave

    names = _names(kind, _open(file).read(min(offset, _LONGEST_HEADER)))
    structures = label_map.volume_structures(file, planes, bool(names))
    affine, is_placed = read_affine(header)
    grid = Grid.from_nifti((columns, rows, slices), affine)
    return label_map.label_volume(structures, grid, is_placed, names, math.prod(shape[3:]))


def _open(file: LabelFile) -> IO[bytes]:
    stream = file.stream()
    return cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if file.head[:2] == _GZIP else stream


def read_affine(header: Any) -> tuple[Array, bool]:
    """Return the sform, else the qform, in millimetres, and whether the header has either."""
    if not (header["sform_code"] or header["qform_code"]):
        return np.eye(4), False
    if header["pixdim"][0] not in (-1, 1):
        header["pixdim"][0] = 1  # as the standard says to take it
    affine = header.get_best_affine()
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1)
    return affine, True


def _names(kind: Any, head: bytes) -> dict[label_map.ChannelValue, str]:
    """Return the names in a header's label table, an extension in Caret's XML."""
    if b"<Label " not in head:
        return {}
    extensions = kind.from_fileobj(io.BytesIO(head), check=False).extensions
    text = " ".join(bytes(e.get_content()).decode(errors="replace") for e in extensions)
    names = {int(key): data or html.unescape(plain) for key, data, plain in _LABEL.findall(text)}
    return {(0, value): clean_name(name) for value, name in names.items() if value and name.strip()}

"""A parsed file's frames, decoded one at a time."""

from medprep.imaging.frame import Calibration, Frame
from medprep.imaging.values import is_plausible_suv
from medprep.inputs.dicom.calibration import read_calibration
from medprep.inputs.dicom.codestreams import OPENINGS
from medprep.inputs.dicom.colour import colour_frame, palette_frame
from medprep.inputs.dicom.elements import UNDEFINED, Stop, starts_like_sequence
from medprep.inputs.dicom.encapsulated import EncapsulatedFrames
from medprep.inputs.dicom.groups import FunctionalGroups
from medprep.inputs.dicom.kinds import modality_of
from medprep.inputs.dicom.layout import Layout
from medprep.inputs.dicom.luts import read_palette
from medprep.inputs.dicom.native import NativeFrames
from medprep.inputs.dicom.parser import GE_PRIVATE, NATIVE_SYNTAXES, Parsed
from medprep.inputs.dicom.suv import suv_factor
from medprep.inputs.dicom.words import stored_values


class Pixels:
    """Decodes a file's frames. Making one checks that the data can hold what the header claims."""

    def __init__(
        self,
        parsed: Parsed,
        at: Stop,
        layout: Layout,
        groups: FunctionalGroups,
        as_suv: bool,
        for_display: bool,
    ) -> None:
        self._layout, self._groups = layout, groups
        top, reader = parsed.attributes, parsed.reader
        self._frames: NativeFrames | EncapsulatedFrames
        if _is_compressed(parsed, at, layout):
            self._frames = EncapsulatedFrames(reader, at, layout, parsed.syntax, top.notes)
        else:
            little = top.encoding.little and parsed.syntax != GE_PRIVATE
            self._frames = NativeFrames(reader, at, layout, little, top.notes)
            if parsed.syntax not in NATIVE_SYNTAXES:
                top.notes.add("syntax-mismatch")
        self.end = self._frames.end
        is_palette = layout.photometric == "PALETTE COLOR"
        self._palette = read_palette(top, layout.signed) if is_palette else None
        self._calibrations: list[Calibration] = []
        if not layout.is_colour:
            frames = range(layout.frames if groups.vary else 1)
            self._calibrations = [read_calibration(groups, layout, n, for_display) for n in frames]
            if as_suv and modality_of(top).upper() == "PT":
                factor = suv_factor(top)
                self._calibrations = [one.as_suv(factor) for one in self._calibrations]

    def frame(self, index: int) -> Frame:
        """Decode one frame."""
        layout, notes = self._layout, set[str]()
        words = self._frames.read(index, notes)
        stored = stored_values(words, layout, notes)
        if self._palette:
            return palette_frame(stored, self._palette, notes)
        if layout.is_colour:
            return colour_frame(stored, words, layout, notes)
        calibration = self._calibrations[index if self._groups.vary else 0]
        if calibration.is_suv and not is_plausible_suv(stored, calibration):
            notes.add("implausible-suv")
        return Frame(stored, calibration, layout.stored, frozenset(notes))


def _is_compressed(parsed: Parsed, at: Stop, layout: Layout) -> bool:
    """Go by the data: a tool that rewrites a header can name the wrong transfer syntax."""
    if at.length == UNDEFINED:
        return True
    fits = 0 <= 8 * at.length - layout.frame_bits * layout.frames < 16
    if fits and parsed.syntax in NATIVE_SYNTAXES:
        return False
    head = parsed.reader.read(at.value_start, 8)
    return starts_like_sequence(head) or (not fits and head.startswith(OPENINGS))

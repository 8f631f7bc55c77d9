"""The stable codes of the `reason` and `notes` columns: what each means, and what to do."""

from typing import NamedTuple


class Code(NamedTuple):
    meaning: str
    remedy: str = ""


_LOOK = "Look at a few with `medprep preview`."

REASONS = {
    "not-dicom": Code("The file is not DICOM."),
    "not-image": Code("The file is not of the kind that --input names."),
    "no-pixels": Code("A DICOM file without an image, such as an index, a report or a plan."),
    "not-a-file": Code("A pipe, socket or device."),
    "link-loop": Code("A link to a folder that contains it."),
    "excluded": Code("Left out by --where, --skip, --exclude or --limit."),
    "not-sampled": Code("Between the slices that --depth or a slice spacing picked."),
    "damaged": Code("The file is cut short or contradicts itself.", "Fetch or export it again."),
    "unsupported": Code(
        "A kind of pixel data that medprep cannot convert as asked.", "See the row's message."
    ),
    "unreadable": Code(
        "The system could not read it.", "Check permissions, links and mounts, then run again."
    ),
    "too-large": Code("Above one of the stated limits.", "If it is real, split or crop it first."),
    "crashed": Code(
        "Its worker died twice, or took too much memory.", "Export it in another transfer syntax."
    ),
    "timeout": Code("It took longer than the limit.", "If the file is sound, raise --timeout."),
    "bad-name": Code("The file system refuses its output's name.", "Rename it, or shorten --out."),
    "no-spacing": Code(
        "--spacing needs a pixel spacing or positions that the header lacks.", "Use --size instead."
    ),
    "uneven-spacing": Code(
        "NIfTI and --orient need evenly spaced slices.",
        "Add --straighten, or --spacing SLICE,ROW,COLUMN.",
    ),
    "no-affine": Code(
        "--orient, --straighten or NIfTI needs parallel slices with positions.",
        "Leave the flag out, or use --stack-by geometry or -f h5.",
    ),
    "no-suv": Code(
        "--suv needs a weight, dose, time or unit that the PET file lacks.",
        "Export it with that attribute, or leave out --suv.",
    ),
    "copy": Code("Another file holds the same image, and stands for it in the stack."),
    "in-the-way": Code(
        "A file that medprep did not write, or that was changed since, has the output's name.",
        "Move that file, or give --force to replace it.",
    ),
    "unexpected": Code("A fault in medprep.", "Run that file with --verbose, and report it."),
    "bad-box": Code("Its box in the --crop table lies outside the image.", "Correct the table."),
}

NOTES = {
    # The file and its header
    "no-file-meta": Code("The file names no transfer syntax; it was read from the data."),
    "syntax-mismatch": Code("The data is not in the transfer syntax named; it was read as it is."),
    "malformed-value": Code("An attribute breaks its format; the header JSON has it as text."),
    "decimal-comma": Code("A number with a decimal comma was read as meant."),
    "guessed-charset": Code(
        "The character set is unknown or does not fit; text was read as UTF-8 or Latin-1."
    ),
    "assumed-attribute": Code("An attribute that describes the pixels is missing or impossible."),
    "assumed-modality": Code(
        "The file has no Modality; its SOP class or other attributes gave it."
    ),
    "assumed-frames": Code("The file has no Number of Frames; its pixel data gave it.", _LOOK),
    "bad-sequence-length": Code("A sequence states a wrong length; its items were followed."),
    "named-like-dicom": Code("Named .dcm, but empty or not DICOM.", "Check that it came whole."),
    "renamed": Code("Its name is too long or clashes with another, so its output's differs."),
    "burned-in": Code(
        "Marked as having text in the pixels, which medprep does not clean.",
        "Leave these out with --skip burned-in before you share the output.",
    ),
    "localizer": Code("A scout view.", "Leave these out with --skip localizer."),
    "secondary": Code("Stored as a secondary capture: a screenshot, or in some sets every image."),
    "segmentation": Code(
        "A DICOM SEG: its frames are labels, and no scan.",
        "Add --skip segmentation, and give the file to `medprep masks`.",
    ),
    "mosaic": Code(
        "Many slices side by side in one picture, which was left whole.",
        "For the slices as a volume, use -f nifti or -f h5.",
    ),
    # Decoding
    "extra-pixel-data": Code("There is more pixel data than the header describes.", _LOOK),
    "no-end-marker": Code("The pixel data is whole, but lacks its closing marker."),
    "fallback-codec": Code("The first decoder refused the frame, and the second read it."),
    "high-bits-cleared": Code("Bits outside Bits Stored were set, and were cleared."),
    "high-bit-ignored": Code("The pixels contradict High Bit, and were taken as they are.", _LOOK),
    "clamped": Code("Lossy compression overshot Bits Stored; values were clamped."),
    "sign-mismatch": Code("The codestream and the header disagree on the sign of pixels.", _LOOK),
    "colour-mismatch": Code(
        "The pixel data contradicts the header's colour space, and was followed.", _LOOK
    ),
    "non-finite": Code("Some pixels are NaN or infinite; they count in no percentile."),
    # Intensity
    "partial-rescale": Code("Slope or intercept is missing or void; 1 or 0 stands in."),
    "bad-lut": Code("A lookup table contradicts its descriptor; its data was followed.", _LOOK),
    "bad-window": Code("A window or VOI LUT in the file is unusable, and was passed over."),
    "no-window": Code("The file has no window of its own; the automatic one was used."),
    "inversion-conflict": Code("Two attributes disagree on inversion; it was inverted.", _LOOK),
    "not-hu": Code(
        "A fixed window, or air, was applied to values that are not Hounsfield units.",
        "If that is not meant, use -w file or -w p1..p99, or --where Modality=CT.",
    ),
    "blank": Code(
        "The image has detail, but its window leaves it one flat grey.",
        "Unless it is a slice of air, try -w p1..p99: a file's own window can be wrong.",
    ),
    "colour-not-windowed": Code("A colour image is written as it is, without the windows."),
    "implausible-suv": Code(
        "The SUV, or the weight or dose behind it, is outside what patients have.",
        "Check PatientWeight and RadionuclideTotalDose with `medprep header --privacy keep`.",
    ),
    "suv-date-ignored": Code(
        "The dates of injection and scan cannot both be true; their times of day gave the SUV."
    ),
    "wrapped-12bit": Code(
        "Negative CT values wrapped around, so air looks like bone.", "Add --repair wrapped-12bit."
    ),
    "repaired-12bit": Code("Wrapped CT values were put back below zero."),
    # Geometry
    "detector-spacing": Code("The spacing is the detector's or the film's, not the patient's."),
    "spacing-from-name": Code("The pixel spacing was read from the file's name."),
    "no-body": Code("--crop body found no body, so the image is whole.", _LOOK),
    "no-box": Code("The --crop table has no box for it, so the image is whole."),
    "mirrored": Code("The mammogram was mirrored, to put its chest wall on the side asked for."),
    "no-chest-wall": Code(
        "The pixels do not show on which side the chest wall is, so the image was not mirrored.",
        _LOOK,
    ),
    # Stacks
    "straightened": Code("The stack was resampled onto square, evenly spaced axes."),
    "no-positions": Code("Slices are ordered by Instance Number or file name, not by position."),
    "resliced": Code("--orient exchanged axes, so the volume's slices are not the files' frames."),
    "tilted": Code(
        "Slices are offset sideways, as with a tilted gantry; NIfTI has it as shear.",
        "For a file that ITK opens, add --straighten.",
    ),
    "uneven-spacing": Code(
        "The gaps between slices differ.",
        "For a regular grid, add --straighten or --spacing SLICE,ROW,COLUMN.",
    ),
    "missing-slices": Code("Some gaps are multiples of the usual one.", "Check the export."),
    "repeated-position": Code("The series covers a region more than once: each pass is a stack."),
    "mixed-passes": Code(
        "--stack-by kept frames at one position, such as echoes or phases, in one stack.",
        "For a stack of each, use --stack-by geometry.",
    ),
    "mixed-orientation": Code(
        "The series has several orientations. Each is a stack, unless --stack-by joins them."
    ),
    "copy": Code("Another file holds the same image.", "Remove or --exclude the copy."),
    "duplicate-uid": Code("Two files have one SOP Instance UID.", "Remove or --exclude the copy."),
    "incomplete": Code("A file of this stack failed, so a slice is missing.", "Mend that file."),
    "no-affine": Code(
        "The stack has no single affine: its slices have no positions, or are not parallel."
    ),
}

"""The stable codes in the tables of labels: what each means, and what to do."""

from medprep.notes import Code

MASK_REASONS = {
    "bad-rle": Code("An odd count, something that is not a number, or a run outside the image."),
    "bad-box": Code("A coordinate is missing or unusable."),
    "no-id": Code("The row has no id."),
    "no-class": Code("The row has runs and no class."),
    "no-size": Code("Nothing gives its size.", "Give --images or --source-size."),
    "bad-size": Code("Its size is not in whole pixels, or it has two."),
    "bad-frame": Code("Its frame is not a number."),
    "ambiguous": Code(
        "The id fits several images, or the label file several stacks.",
        "Give paths or a `frame` column, or name the label file after its series.",
    ),
    "duplicate": Code("Two ids or files are for one image.", "Spell the ids alike."),
    "too-large": Code("A mask or a label file is over a limit, which `message` gives."),
    "unsupported": Code("A COCO annotation without a mask, or a label file of a kind not read."),
    "bad-polygon": Code("A COCO polygon is not a list of x and y in turn."),
    "damaged": Code("The label file is cut short or malformed.", "Export it again."),
    "not-a-label": Code("Skipped: the file's values are an image's, and not classes."),
    "no-geometry": Code("The images do not say where they lie, so no contour can be placed."),
    "no-structure": Code(
        "Skipped: the stack's label files do not have the class. It gets one row and no masks, so "
        "it never passes for background."
    ),
    "no-image": Code("Skipped: its image was not converted."),
    "empty": Code("Skipped: left out by --skip-empty."),
    "outside": Code("Skipped: the box lies outside the part of the image that is kept."),
    "no-box": Code("Skipped: the row has no coordinates, so it has no patch."),
    "no-spacing": Code("The size of the image's pixels is unknown.", "Leave out --extent."),
    "incomplete": Code("A slice that a patch needs, or a mask that a segmentation needs, failed."),
    "no-prediction": Code("Skipped: no prediction is for this stack."),
    "no-source": Code("A source image is not under --source, or is not the one converted."),
    "unmatched": Code("The file's name fits no image of the manifest, or several."),
    "not-a-mask": Code("The file is of another kind, shape or type than the layout needs."),
    "not-binary": Code("The file has several values.", "Give --threshold or --layout."),
    "wrong-size": Code("The file has another size than its image, or its id's other classes."),
}

MASK_NOTES = {
    "assumed-order": Code(
        "The runs do not reveal their order, so column order was taken.",
        "If the masks are transposed, give --order row; if not, --order column confirms it.",
    ),
    "assumed-base": Code("The runs do not reveal the first pixel's number; --base sets it."),
    "doubtful-order": Code("The outlines are far smoother in the other order.", "Check --order."),
    "doubtful-base": Code("The runs seem to count from another first pixel.", "Check --base."),
    "doubtful-starts": Code("The starts seem to count otherwise.", "Check --relative, --absolute."),
    "doubtful-size": Code(
        "The runs have scan lines of another length.", "Check --source-size and --images."
    ),
    "unordered-runs": Code("A cell's runs overlap or are out of order, and were joined."),
    "overlap": Code("Pixels were lost to a later class or instance; `message` counts them."),
    "vanished": Code(
        "Resizing, cropping, sampling or overlap left no pixel, so it passes for an empty mask.",
        "Convert at a larger size or with a wider crop, or exclude the image.",
    ),
    "maybe-cut": Code(
        "A cell has the length at which Excel cuts text.", "Use a copy that Excel has not saved."
    ),
    "nearest-slice": Code("Its own slice was not sampled, so it went to the nearest one."),
    "resliced": Code("--orient exchanged the axes, so `slice` has the box as seen from its side."),
    "resized": Code("The probabilities had another size, and were stretched over their image."),
    "background-channel": Code(
        "The first channel fills what the others leave, as a softmax's background does, and "
        "became a class.",
        "Save the channels without it. In `masks`, --class NAME=2 and so on takes only the others.",
    ),
    "small-parts": Code("Parts with fewer pixels than --min-area were removed."),
    "partial": Code("Some slices of the stack have no prediction, and were left empty."),
    "made-up": Code("The sources lack attributes that a SEG must have; `message` names them."),
    "cropped": Code("Source pixels were lost to cropping; `message` counts them."),
    "off-images": Code(
        "Contours or voxels lie beyond the stack's images; `message` counts them.",
        "Check that the whole series was exported and converted.",
    ),
    "not-drawn": Code(
        "The label file lists the structure with nothing in it, so its masks are empty."
    ),
    "absent": Code(
        "No voxel of the label map has the class's value or name, so its masks are empty."
    ),
    "joined": Code(
        "Several label files have the class for this stack or image, and were joined.",
        "To use only one, give it as SRC.",
    ),
    "named-by-file": Code("Several binary masks share their images, so their files name them."),
    "matched-by-place": Code("No id links the label file to the stack, but its geometry fits."),
    "other-series": Code(
        "The label was drawn on another series in the same frame of reference, as on a PET's CT."
    ),
    "other-grid": Code("The label volume has other voxels, so each pixel took the nearest."),
    "assumed-grid": Code(
        "The volume has the stack's shape and no usable affine, so it was laid on voxel by voxel.",
        "Look for flips with `medprep preview --masks`.",
    ),
    "unlisted-slices": Code("Slices that have no label are blank in the volume."),
    "clipped": Code("The box was cut to the part of the image that is kept."),
}

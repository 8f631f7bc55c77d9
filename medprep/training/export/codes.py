"""The stable codes in an export's table: what each means, and what to do."""

from medprep.notes import Code

_STRAIGHTEN = "Convert with --straighten."

SKIPPED = {
    "not-converted": Code("`convert` failed on it, or did not write it in this format."),
    "no-row": Code(
        "--folds does not list it.", "If that means no finding, give --unlabelled negative."
    ),
    "no-mask": Code(
        "--masks does not list it.", "If that means no finding, give --unmasked empty."
    ),
    "missing-class": Code(
        "Its label files lack a class.", "If that means no finding, give --unmasked empty-classes."
    ),
    "failed-mask": Code("Its mask failed; masks.csv says why."),
    "failed-box": Code("One of its boxes failed; boxes.csv says why."),
    "beside-box": Code(
        "A box of its resliced stack may reach into it.", "Convert without --orient."
    ),
    "no-channel": Code("Its study has no stack for one of the channels."),
}
"""The reasons for which a row has not failed: the cause lies before the export."""

EXPORT_REASONS = {
    **{name: Code(f"Skipped: {meaning}", remedy) for name, (meaning, remedy) in SKIPPED.items()},
    "ambiguous": Code(
        "Two stacks fit one channel, one stack fits two, or a study is in two folds.",
        "Add a condition with --channel, or make the folds by patient.",
    ),
    "sheared": Code("The stack is tilted.", _STRAIGHTEN),
    "no-affine": Code("Its slices are uneven, not parallel, or without positions.", _STRAIGHTEN),
    "incomplete": Code("Some of the stack's slices were not written."),
    "no-overlap": Code("A channel lies wholly outside the first."),
    "other-channels": Code("Most cases have another number of windows.", "Convert with -w none."),
    "bad-box": Code("YOLO and COCO cannot hold a point, or a box without area."),
    "unsupported": Code("Its values or channels do not fit a picture.", "Convert with -f png."),
    "damaged": Code("Its image or mask cannot be read.", "Run `medprep verify` on its table."),
    "in-the-way": Code("A file that medprep did not write, or that was changed, has its name."),
}

EXPORT_NOTES = {
    "overlap": Code("Classes overlap, and those pixels went to the later one."),
    "other-frame-of-reference": Code(
        "The channels' coordinates may not be comparable.", "Look at them together."
    ),
    "partial-overlap": Code("A channel covers less than half of the first."),
    "unused-labels": Code(
        "Several channels have labels. The first with the most classes gave them."
    ),
    "vanished": Code("A class has no voxel left on the first channel's grid."),
    "no-affine": Code("The slices have no positions, and are taken as 1 mm apart."),
    "incomplete": Code("A file of the stack failed, so a slice is missing."),
}

"""`medprep export`: samples in the layout that a trainer expects, with a module for each kind."""

KINDS = {"nnunet": "NnUNet", "yolo": "Yolo", "coco": "Coco", "webdataset": "WebDataset"}
"""Each kind is a module of this package, with an `Exporter` of this name."""

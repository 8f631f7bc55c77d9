"""The kinds of image file that `--input` names, each behind the contract in `image_file.py`.

A new kind is a module here, with a line in `medprep.file_formats.INPUT_KINDS`.
"""

"""From the bytes of a DICOM file to attributes, frames and header JSON."""

"""`medprep seg`: predictions back onto their source images, as DICOM SEG or NIfTI."""

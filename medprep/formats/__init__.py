"""The file formats that images and volumes are written in."""

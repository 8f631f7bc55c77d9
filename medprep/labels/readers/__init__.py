"""A module for each format that labels come in."""

"""A dependency of gruut installs a package called `tests`, which would hide a folder without this file."""

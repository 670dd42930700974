"""Make this folder a package, since a dependency of gruut installs another `tests` that would hide it."""

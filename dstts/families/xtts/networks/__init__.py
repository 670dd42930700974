"""XTTS's networks. Attribute names and tensor layouts are those of the published weights."""

"""Parse a DeepSpeed hostfile, tolerating the variations in spacing, case and punctuation that people type."""

import re
import unicodedata
from pathlib import Path

from dstts.errors import UserError
from dstts.files import read_text

_ENTRY = re.compile(
    r"""["']?(?P<host>(\w[\w.-]*@)?\w[\w.-]*)["']?[\s,;:]+["']?(slots\s*[=:]?\s*)?(?P<slots>\d{1,4})["']?"""
    r"([\s,;]+max[-_]slots\s*=\s*\d+)?",
    re.IGNORECASE,
)
_TITLES = re.compile(r"\W*(host(name)?|node)s?\W+(slots|gpus)\W*", re.IGNORECASE)
LONGEST_LINE = 1000


def read_hostfile(path: Path) -> dict[str, int]:
    """Return the number of ranks on each host of a hostfile, in the file's order."""
    hosts: dict[str, int] = {}
    for number, line in enumerate(unicodedata.normalize("NFKC", read_text(path)).split("\n"), start=1):
        visible = "".join(character for character in line if unicodedata.category(character) != "Cf")
        if not (entry := visible.partition("#")[0].strip(" \t,;")):
            continue
        if len(entry) > LONGEST_LINE or not (match := _ENTRY.fullmatch(entry) or _TITLES.fullmatch(entry)):
            raise UserError(f"{path}, line {number}: cannot understand '{entry[:80]}'. Write `HOST slots=GPUS`.")
        if match.re is _TITLES:
            continue
        if (host := match["host"]).lower() in map(str.lower, hosts):
            raise UserError(f"{path}, line {number}: {host} is listed twice. Keep one line, with all its slots.")
        if not (slots := int(match["slots"])):
            raise UserError(f"{path}, line {number}: {host} has no slots. Remove the line, or put a # before it.")
        hosts[host] = slots
    if not hosts:
        raise UserError(f"{path} lists no host. Write a line `HOST slots=GPUS` for each.")
    return hosts

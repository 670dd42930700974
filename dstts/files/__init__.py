"""Read text files in any encoding, write files atomically, and take file locks."""

from dstts.files.access import reading, require_writable_path, writing
from dstts.files.atomic import PARTIAL, drafting, drafts_in, link_or_copy, publish, remove, scratch, sync, write_bytes
from dstts.files.checksums import checksum
from dstts.files.json_files import parse_json, read_json, read_versioned, to_json
from dstts.files.locks import Locked, locked
from dstts.files.text import read_lines, read_text

__all__ = [
    "PARTIAL",
    "Locked",
    "checksum",
    "drafting",
    "drafts_in",
    "link_or_copy",
    "locked",
    "parse_json",
    "publish",
    "read_json",
    "read_lines",
    "read_text",
    "read_versioned",
    "reading",
    "remove",
    "require_writable_path",
    "scratch",
    "sync",
    "to_json",
    "write_bytes",
    "writing",
]

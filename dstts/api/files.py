"""Finding, reading and writing a model's files, with errors that name the cause."""

from dstts.api.bases import blaming, local, located
from dstts.files import read_json, read_text, to_json
from dstts.storage.export import is_export
from dstts.storage.tensor_files import write_tensors

__all__ = ["blaming", "is_export", "local", "located", "read_json", "read_text", "to_json", "write_tensors"]

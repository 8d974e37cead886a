"""Unpacks the sample that `make.py` made with release 091b1f8."""

import json
import lzma
import tarfile
from functools import cache
from io import BytesIO
from pathlib import Path


@cache
def _archive():
    content = lzma.decompress(Path(__file__).with_name("091b1f8.tar.xz").read_bytes())
    return tarfile.open(fileobj=BytesIO(content))


def copy_of(*folders):
    """Puts those folders of the sample into the current directory, and returns the golden values."""
    files, prefixes = _archive(), tuple(f"{folder}/" for folder in folders)
    files.extractall(members=[member for member in files if member.name.startswith(prefixes)], filter="data")
    return json.load(files.extractfile("golden.json"))

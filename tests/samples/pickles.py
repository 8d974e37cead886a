"""Finds the classes and functions of ours that stored pickles name, without loading them."""

import pickle
import pickletools
from pathlib import Path
from zipfile import ZipFile, is_zipfile

STATES, QUEUED = (".resume", ".final"), ("*.pkl", "*.request")


def names_in_folder(folder, patterns):
    """Each name is written `module:name`."""
    return {name for pattern in patterns for file in Path(folder).rglob(pattern) for name in names_in(_read(file))}


def _read(file):
    if not is_zipfile(file) or file.read_bytes().startswith(pickle.PROTO):
        return file.read_bytes()
    with ZipFile(file) as archive:
        return archive.read("objects.pkl")


def names_in(content):
    """It also looks into the pickles within a pickle, since each env is stored as one."""
    values, memo = [], []
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name == "STACK_GLOBAL" and values[-2].partition(".")[0] == "pipeline":
            yield ":".join(values[-2:])
        if isinstance(argument, bytes) and argument.startswith(b"\x80\x05\x95"):  # protocol 5, and its first frame
            yield from names_in(argument)
        if opcode.name == "MEMOIZE":
            memo.append(values[-1])
        elif opcode.name != "FRAME":
            values.append(memo[argument] if opcode.name.endswith("BINGET") else argument)

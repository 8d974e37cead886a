"""Finds the classes and functions that a config names: `pkg.mod.Name`, `pkg.mod:Name` or `file.py:Name`."""

from pipeline.usercode.code import UserCode, is_edited
from pipeline.usercode.scan import find_sources, split

__all__ = ["UserCode", "find_sources", "is_edited", "split"]

"""Reads the docs' examples, so that tests run them as they are printed."""

import re
import shlex

from tests.support.processes import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands(page):
    """The words after each `python -m pipeline`."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[3:] for line in lines if line.startswith("python -m pipeline ")]

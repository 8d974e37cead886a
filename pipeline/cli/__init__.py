"""The command line: reads the words, calls a verb, and turns how that ends into an exit status."""

import sys
from collections.abc import Sequence

from pipeline.cli.parser import parse
from pipeline.errors import InputError, PipelineError
from pipeline.secrets import masked

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(words: Sequence[str]) -> int:
    try:
        arguments = parse(words)
        return arguments.verb(arguments)
    except InputError as error:
        if len(error.problems) == 1:
            _complain(f"Error: {error}")
        else:
            _complain("\n  - ".join([f"Error: {len(error.problems)} problems.", *error.problems]))
        return BAD_INPUT
    except (PipelineError, OSError) as error:
        _complain(f"Error: {error}")
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def _complain(message: str) -> None:
    print(masked(message), file=sys.stderr)

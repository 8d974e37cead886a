"""The command line: reads the words, calls a verb, and turns how that ends into an exit status."""

import pkgutil
import sys
from argparse import Namespace
from collections.abc import Sequence

from pipeline.cli.parser import parse
from pipeline.errors import InputError, PipelineError
from pipeline.secrets import masked

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(words: Sequence[str]) -> int:
    try:
        return _run(parse(words))
    except (PipelineError, OSError) as error:
        problems = error.problems if isinstance(error, InputError) else ()
        message = "\n  - ".join([f"{len(problems)} problems.", *problems]) if len(problems) > 1 else error
        print(masked(f"Error: {message}"), file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def _run(arguments: Namespace) -> int:
    """Runs the verb. Any session is opened before the verb is imported, so that the fork server warms up meanwhile."""
    if getattr(arguments, "cfg", None) or getattr(arguments, "info", None):
        from pipeline.config.hydra.show import show

        return show(arguments)
    function = f"pipeline.commands.{arguments.verb.function}"
    if not arguments.verb.needs_session:
        return pkgutil.resolve_name(function)(arguments)
    from pipeline.launch.session import open_session

    with open_session() as session:
        return pkgutil.resolve_name(function)(arguments, session)

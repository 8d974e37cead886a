"""The command line: reads the words, calls a verb, and turns how that ends into an exit status."""

import pkgutil
import sys
from argparse import Namespace
from collections.abc import Sequence

from pipeline.cli.parser import parse
from pipeline.config.command import Command
from pipeline.errors import InputError, PipelineError
from pipeline.secrets import masked

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(words: Sequence[str]) -> int:
    try:
        return _run(parse(words))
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


def _run(arguments: Namespace) -> int:
    """Runs the verb. Any session is opened before the verb is imported, so that the fork server warms up meanwhile."""
    if getattr(arguments, "cfg", None) or getattr(arguments, "info", None):
        return _show_config(arguments)
    function = f"pipeline.commands.{arguments.verb.function}"
    if not arguments.verb.needs_session:
        return pkgutil.resolve_name(function)(arguments)
    from pipeline.launch.session import open_session

    with open_session() as session:
        return pkgutil.resolve_name(function)(arguments, session)


def _show_config(arguments: Namespace) -> int:
    from pipeline.config.hydra import show

    if arguments.info:
        show.show_info(Command.of(arguments), arguments.info)
    else:
        print(show.config_text(Command.of(arguments), arguments.cfg, arguments.package), end="")
    return 0


def _complain(message: str) -> None:
    print(masked(message), file=sys.stderr)

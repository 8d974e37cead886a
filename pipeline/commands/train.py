"""The default command, which trains and selects, and `check`, which stops before the launch."""

from argparse import Namespace

from pipeline.config.command import Command
from pipeline.launch.session import Session
from pipeline.sweep.driver import check_sweep, run_sweep


def run(arguments: Namespace, session: Session) -> int:
    return 1 if run_sweep(Command.of(arguments), session).selection.failed else 0


def check(arguments: Namespace, session: Session) -> int:
    check_sweep(Command.of(arguments), session)
    return 0

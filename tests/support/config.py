"""Resolves commands as a user types them."""

from pipeline.checks.method import describe_class
from pipeline.config.command import Command
from pipeline.config.resolve import Resolver
from pipeline.errors import InputError


def _resolve(words, config_dir):
    overrides = tuple(word for word in words if word != "-m")
    folders = (str(config_dir),) if config_dir else ()
    return Resolver(Command(overrides, multirun="-m" in words, config_dirs=folders), describe_class).resolve()


def resolved(*words, config_dir=None):
    """A command that must have no mistakes."""
    result = _resolve(words, config_dir)
    assert not result.problems, result.problems
    return result


def job(*words, config_dir=None):
    """Returns the command's one job, without the record of which keys were typed."""
    (only,) = resolved(*words, config_dir=config_dir).jobs
    return only.replace(given=None)


def problems(*words, config_dir=None):
    try:
        return _resolve(words, config_dir).problems
    except InputError as error:
        return list(error.problems)


def problem(*words, config_dir=None):
    (only,) = problems(*words, config_dir=config_dir)
    return only


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path

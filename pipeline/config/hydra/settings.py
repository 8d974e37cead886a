"""Refuses those of Hydra's own settings that would have no effect here."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from pipeline.errors import Problem
from pipeline.spec import flattened

_USED = re.compile(
    r"launcher\.(?!batch_size|submitit_folder).+|callbacks.*|searchpath|mode|sweeper\.params.*|job\.(env_.+|name)"
)
_SET_BY_HYDRA = re.compile(r"runtime.*|overrides.*|job\.(override_dirname|config_name)")
_HARMLESS = {"job.chdir": (False,), "output_subdir": (".hydra",), "launcher.batch_size": ("auto", "1", 1)}
_HARMLESS["launcher.submitit_folder"] = ("${hydra.sweep.dir}/.submitit/%j",)
_FIXES = {
    r"run|sweep\.|job\.config\.": "a sweep's folder is <output_dir>/<name>. Set those instead.",
    r"output_subdir": "each job's folder has its resolved config.yaml.",
    r"sweeper\.max_batch_size": "n_jobs says how many jobs run at once.",
    r"sweeper": "the pipeline expands the grid itself. To tune with Optuna, add search=default.",
    r"job\.chdir": "jobs run in the current directory, so that the env's paths hold.",
    r"launcher\.batch_size": "each job is launched alone.",
    r"launcher\.submitit_folder": "Slurm's logs go under .submitit in the sweep's folder.",
    r"verbose|\w+_logging": "a job's output goes to its job.log. Configure logging in your env's file.",
    r"": "remove it.",
}


def unsupported(hydra: dict[str, Any], shipped: dict[str, Any], words: Sequence[str]) -> Iterator[Problem]:
    """`hydra` is the composed node, and `shipped` what it is when the user sets nothing."""
    typed = {word.lstrip("+").partition("=")[0].removeprefix("hydra.") for word in words}
    defaults, fixes = flattened(shipped), dict[str, Problem]()
    for key, value in flattened(hydra).items():
        is_set = key in typed if _SET_BY_HYDRA.fullmatch(key) else value != defaults.get(key)
        if is_set and not (_USED.fullmatch(key) or value is None or value in _HARMLESS.get(key, ())):
            fix = next(fix for pattern, fix in _FIXES.items() if re.match(pattern, key))
            fixes.setdefault(fix, Problem(f"hydra.{key}", f"it has no effect here: {fix}"))
        elif is_set and "${vars." in str(value) and not key.startswith("sweeper"):
            yield Problem(f"hydra.{key}", "vars.* are for the jobs' settings alone. Write the value here.")
    yield from fixes.values()  # one for each fix, since a choice such as hydra/job_logging sets many keys

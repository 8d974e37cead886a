"""The fork server imports this module, and so does once what each of its children would do again."""

import hydra_plugins.hydra_joblib_launcher._core  # noqa: F401
from hydra.core.plugins import Plugins

from pipeline import provenance
from pipeline.fields import Spec
from pipeline.launch import hydra_launcher, supervision  # noqa: F401


def _build_validators(model: type[Spec]) -> None:
    for subclass in model.__subclasses__():
        subclass.model_rebuild(raise_errors=False)
        _build_validators(subclass)


Plugins.instance()
_build_validators(Spec)
provenance.environment()  # which remembers the libraries' versions

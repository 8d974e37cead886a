"""Jobs that release 9f9f46e has queued in Slurm name their functions by these modules' earlier paths."""

import sys

from pipeline.launch import hydra_launcher, supervision

sys.modules.update({f"{__name__}.plugin": hydra_launcher, f"{__name__}.supervision": supervision})

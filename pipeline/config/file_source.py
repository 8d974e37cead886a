"""Slurm jobs that release 091b1f8 queued name this module, and a node loads them with plain `pickle`."""

from pipeline.config.hydra.file_source import CheckedFiles

__all__ = ["CheckedFiles"]

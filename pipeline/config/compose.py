"""Slurm jobs that release 9f9f46e queued name this module, and a node loads them with plain `pickle`."""

from pipeline.config.hydra.file_source import CheckedFiles

__all__ = ["CheckedFiles"]

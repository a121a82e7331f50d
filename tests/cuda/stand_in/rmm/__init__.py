"""A stand-in for RMM: its memory resources, on the account that the stand-in for CuPy keeps."""

from rmm import mr
from rmm.logger import get_logging_level, level_enum, set_logging_level

__all__ = ["get_logging_level", "level_enum", "mr", "set_logging_level"]

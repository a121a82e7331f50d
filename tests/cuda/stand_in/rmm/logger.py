import sys
from enum import Enum

level_enum = Enum("level_enum", "info off")
_levels = [level_enum.info]


def get_logging_level():
    return _levels[0]


def set_logging_level(level):
    _levels[0] = level


def error(message):
    if _levels[0] != level_enum.off:
        print(message, file=sys.stderr)

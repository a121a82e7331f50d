"""Errors that a user can act on."""


class InputError(ValueError):
    """The data or an option cannot be used; the message names the cause."""


class DeviceError(RuntimeError):
    """The device that was asked for cannot be used; the message says why."""

"""The exceptions that are opdock's own. Bad arguments raise ValueError or TypeError."""


class Error(Exception):
    """A device, a plugin or a rank failed, or no implementation takes the call."""

    __module__ = "opdock"


class SettingError(Error, ValueError):
    """A config or a flag is wrong, or the op, device or implementation named is not there."""

    __module__ = "opdock"

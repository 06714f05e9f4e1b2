from __future__ import annotations

from enum import Enum


class Status(str, Enum):
    """Why a call was refused. Each compares equal to its name in lower case."""

    INVALID_ARGUMENT = "invalid_argument"
    INVALID_SHAPE = "invalid_shape"
    EMPTY_ROW = "empty_row"
    OVERFLOW = "overflow"
    UNSUPPORTED_DTYPE = "unsupported_dtype"
    OVERLAP = "overlap"
    OUT_OF_RANGE = "out_of_range"
    UNSUPPORTED = "unsupported"
    DEVICE_ERROR = "device_error"
    OUT_OF_MEMORY = "out_of_memory"

    def __str__(self) -> str:
        return self.value


class Error(Exception):
    """A call was refused, and has written nothing. Or `synchronize` reports an earlier one."""

    status: Status


class InvalidArgument(Error, ValueError):
    """The call is wrong on any device."""


class Unsupported(Error):
    """The call is valid, but this build or device can't serve it."""


class _WrongType(InvalidArgument, TypeError):
    status = Status.INVALID_ARGUMENT


def wrong_type(message: str) -> Error:
    return _WrongType(message)


_CLASSES: dict[Status, type[Error]] = {
    Status.UNSUPPORTED: Unsupported,
    Status.DEVICE_ERROR: Error,
    Status.OUT_OF_MEMORY: Error,
}


def error(status: str, message: str) -> Error:
    made = _CLASSES.get(Status(status), InvalidArgument)(message)
    made.status = Status(status)
    return made

"""The errors that a user can cause."""


class Error(Exception):
    """Base of every error that a user can cause. Its message names the cause."""


class QueryError(Error):
    """The SQL is invalid, or a value met while running it is (an overflow, a failed cast)."""


class UnsupportedError(QueryError):
    """The SQL is valid, but uses something that Smalti does not run."""


class DataError(Error):
    """A file, table or array cannot be read or written."""


class DeviceError(Error):
    """A device was named wrongly, cannot be used, or ran out of memory."""

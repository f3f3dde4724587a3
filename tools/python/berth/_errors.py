"""The exceptions that Berth raises."""


class Error(RuntimeError):
    """Every failure but running out of memory. `code` names it, such as "already_free"."""

    __module__ = "berth"

    def __init__(self, message: str, code: str = "unsupported") -> None:
        super().__init__(message)
        self.code = code


class OutOfMemory(MemoryError):
    """A request that nothing could serve. The message says what would help."""

    __module__ = "berth"
    code = "out_of_memory"

    def __init__(self, message: str, requested_bytes: int = 0) -> None:
        super().__init__(message)
        self.requested_bytes = requested_bytes


class TraceError(ValueError):
    """A trace that cannot be read. The message gives the cause, and the line or offset."""

    __module__ = "berth"

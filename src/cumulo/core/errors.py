"""The exception for invalid input."""

_MAX_MESSAGE_LENGTH = 2000


class InputError(ValueError):
    """Invalid data or options. The message names the row, column or parameter, and the remedy.

    A message that quotes a huge value is abbreviated in the middle.
    """

    def __init__(self, message: str) -> None:
        if len(message) > _MAX_MESSAGE_LENGTH:
            message = f"{message[: _MAX_MESSAGE_LENGTH // 5]} [...] {message[-_MAX_MESSAGE_LENGTH // 5 :]}"
        super().__init__(message)

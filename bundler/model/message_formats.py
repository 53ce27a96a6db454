"""The format of a message that a job's source code prints, logs or raises."""

from typing import NamedTuple


class MessageFormat(NamedTuple):
    """Constant text and interpolated values in turn: `expressions[i]` follows `constants[i]`."""

    constants: tuple[str, ...]  # one more than `expressions`; the first and last may be empty
    expressions: tuple[str, ...]  # source code, such as `row['salary']`

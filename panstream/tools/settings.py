"""Checks on the arguments that several tools share."""

from numbers import Integral

from panstream.core.epsilon import to_nanos
from panstream.errors import ConfigError

_LEAST_EPSILON, _MOST_EPSILON = 0.001, 100


def epsilon_nanos(epsilon: float) -> int:
    if not _LEAST_EPSILON <= epsilon <= _MOST_EPSILON:
        raise ConfigError(f"epsilon: {epsilon} is not between {_LEAST_EPSILON} and {_MOST_EPSILON}")
    return to_nanos(float(epsilon))


def check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise ConfigError(f"{name}: {value} is not above 0 and below 1")


def check_whole(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= value <= most:
        raise ConfigError(f"{name}: {value!r} is not a whole number from {least:,} to {most:,}")

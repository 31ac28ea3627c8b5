"""exp and log without calls or branches, so that a loop over rows compiles to vector instructions.

Both are within two units in the last place, and treat zeros, infinities and NaN as NumPy does.
"""

import math

import numpy as np

from samplegd.common.jit import inlined

LN2_HIGH = 0.693145751953125  # with so few digits that its product with any exponent is exact
LN2_LOW = 1.4286068203094173e-06
ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, and leaves that in the lowest bits
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, 1, -1))
ATANH_SERIES = tuple(2 / k for k in range(21, 1, -2))


@inlined
def _polynomial(series: tuple[float, ...], x: float) -> float:
    """The highest power comes first. Odd and even powers are summed side by side, which halves the wait."""
    odd, even, square = series[0], series[1], x * x
    for k in range(2, len(series), 2):
        odd, even = odd * square + series[k], even * square + series[k + 1]
    return odd * x + even


@inlined
def _two_to(power: np.int64) -> float:
    return np.int64((power + 1023) << 52).view(np.float64)


@inlined
def exp(x: float) -> float:
    x = -750.0 if x < -750.0 else x
    x = 750.0 if x > 750.0 else x
    rounded = x * (1 / math.log(2)) + ROUNDER
    whole, power = rounded - ROUNDER, np.float64(rounded).view(np.int64) - ROUNDER_BITS
    rest = x - whole * LN2_HIGH - whole * LN2_LOW
    half = power >> 1  # two factors reach the subnormal numbers and infinity
    return (1 + (rest + rest * rest * _polynomial(EXP_SERIES, rest))) * _two_to(half) * _two_to(power - half)


@inlined
def log(x: float) -> float:
    tiny = x < 1e-300
    bits = np.float64(x * (2.0**100 if tiny else 1.0)).view(np.int64)
    power = (bits - ROOT_HALF_BITS) >> 52
    step = np.int64(bits - (power << 52)).view(np.float64) - 1  # x = 2^power (1 + step), with the last near 1
    whole = np.int64(power + ROUNDER_BITS).view(np.float64) - (ROUNDER + (100.0 if tiny else 0.0))
    s = step / (2 + step)
    value: float = whole * LN2_HIGH + (step - s * (step - s * s * _polynomial(ATANH_SERIES, s * s)) + whole * LN2_LOW)
    value = value if x < np.inf else x
    return value if x > 0 else -np.inf if x == 0 else np.nan

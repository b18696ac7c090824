"""How far a float32 sum of products can be from the truth: see docs/methods/error-bounds.md."""

import numpy as np

ROUNDOFF = 2.0**-24
SMALLEST_NORMAL, SMALLEST_FLOAT16 = 2.0**-126, 2.0**-24
SMALLEST_NORMAL_FLOAT16 = 2.0**-14
TF32_LOSS = 2.0**-10  # the most of a float32 that is lost when it is truncated to 11 bits
FEWEST_IN_GROUP = 4  # products that a tensor core adds at a time
SPLIT_STAGE = 64  # values of k that a split product may sum in the tensor cores
# The roundoffs that splitting costs a product, for either design:
#
#                                            three bfloat16 parts   two float16 parts
#   what the parts leave out of the factors  0: they hold 24 bits   4: 2^-23 of each factor
#   the small products that are dropped      1: 2 * 2^-25 + 2^-34   4: 2^-11 * 2^-11
#   truncating the small products' sum       1.5: it is under 2^-7  0.2: it is under 2^-10
#   first parts that were rounded upwards    0.8                    0.1
SPLIT_ROUNDOFFS = 10
# The share of its line's largest value below which a split value loses bits. With that largest
# scaled into [2^14, 2^15), a subnormal float16 part is rounded by 2^-25: 2^-23 of such a value.
# Three bfloat16 parts have a wider range, to which only the ladder's own tests hold them.
SPLIT_RANGE = 2.0**-16
SMALLEST_SPLIT = 2.0**-124  # below which even bfloat16 parts lose bits
SIGNIFICANT_BITS = {"float32": 24, "float16": 11, "bfloat16": 8}


def sum_bound(terms: np.ndarray, magnitude: np.ndarray) -> np.ndarray:
    """For sums of `terms` non-zero products, whose absolute values add up to `magnitude`."""
    roundings = np.minimum(terms + 1, 8 * np.sqrt(terms))
    return roundings * ROUNDOFF * magnitude + 2 * terms * SMALLEST_NORMAL


def truncated_sum_bound(terms: np.ndarray, length: int, magnitude: np.ndarray) -> np.ndarray:
    """The same on tensor cores, where the non-zero products lie among `length`. Each loses under
    one roundoff and each group's sum under two, all towards zero, so the errors do not cancel."""
    groups = np.minimum(terms, -(-length // FEWEST_IN_GROUP))
    return (terms + 2 * groups) * ROUNDOFF * magnitude + 2 * terms * SMALLEST_NORMAL


def split_sum_bound(terms: np.ndarray, length: int, magnitude: np.ndarray) -> np.ndarray:
    """The same for float32 factors that are split into parts. Tensor cores sum each stage, which
    truncates, and the stages are added up with rounding."""
    in_stage = np.minimum(terms, SPLIT_STAGE)
    truncations = in_stage + 2 * np.minimum(in_stage, SPLIT_STAGE // FEWEST_IN_GROUP)
    stages = np.minimum(terms, -(-length // SPLIT_STAGE))
    roundoffs = SPLIT_ROUNDOFFS + truncations + np.minimum(stages, 8 * np.sqrt(stages))
    return roundoffs * ROUNDOFF * magnitude + 2 * terms * SMALLEST_NORMAL


def tf32_sum_bound(terms: np.ndarray, length: int, magnitude: np.ndarray) -> np.ndarray:
    """On tensor cores, with both factors of each product first truncated to TF32."""
    return (2 + TF32_LOSS) * TF32_LOSS * magnitude + truncated_sum_bound(terms, length, magnitude)

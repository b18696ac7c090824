"""Whether the rest of a file's name, besides a student's, could make it somebody else's."""

import re
from collections import Counter
from collections.abc import Sequence

# mp1-lee and lee_final (2) are lee's. kim-lee may not be.
_ABOUT_THE_WORK = re.compile(
    r"(mp|hw|pa|ps|a|asst?|assign|assignment|homework|lab|proj|project|part|cs|ece|v|rev)\d+[a-d]?|"
    r"\d{1,4}|mp|hw|assignment|homework|lab|project|part|gemm|gemmladder|conv2d|cpu|gpu|npu|code|"
    r"kernels|work|solution|(re)?submission|resubmit|regrade|final|late|new|old|fix|fixed|updated|"
    r"copy|main|master|pdf|report"
)
LEAST_SHARING = 3


def words_of_the_class(names: Sequence[Sequence[str]]) -> set[str]:
    """Those that most submissions' names have, such as the assignment's."""
    counts = Counter(word for words in names for word in set(words))
    least = max(min(LEAST_SHARING, len(names)), len(names) // 2 + 1, 2)
    return {word for word, count in counts.items() if count >= least}


def names_nobody(word: str) -> bool:
    return bool(_ABOUT_THE_WORK.fullmatch(word))

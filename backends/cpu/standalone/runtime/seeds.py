"""`random.first_state` in native code, so that a seed gives the numbers that it gives in Python.

That is the first 64 bits of NumPy's SeedSequence, which hashes words of 32 bits into a pool of four.
"""

from .language import get, local, native, put

MASK = (1 << 32) - 1
ABSORB_START, ABSORB_FACTOR = 0x43B0D7E5, 0x931E8875
EMIT_START, EMIT_FACTOR = 0x8B51F9DD, 0x58F38DED
MIX_OLD, MIX_NEW = 0xCA01F9DD, 0x4973F715


@native
def hashed(word: int, key: int, factor: int) -> int:
    """The key at that address moves on with each use."""
    old = get(key)
    put(key, old * factor & MASK)
    word = (word ^ old) * get(key) & MASK
    return word ^ word >> 16


@native
def absorb(place: int, word: int, key: int) -> None:
    mixed = MIX_OLD * get(place) - MIX_NEW * hashed(word, key, ABSORB_FACTOR) & MASK
    put(place, mixed ^ mixed >> 16)


@native
def first_state(seed: int, branch: int) -> int:
    """The shared stream has the branch 0."""
    pool, key = local(4), local(1)
    put(key, ABSORB_START)
    for place in range(pool, pool + 32, 8):
        put(place, hashed(seed if place == pool else 0, key, ABSORB_FACTOR))
    for source in range(pool, pool + 32, 8):
        for place in range(pool, pool + 32, 8):
            if place != source:
                absorb(place, get(source), key)
    if branch:
        for number in range(2):  # the words 0 and `branch`
            for place in range(pool, pool + 32, 8):
                absorb(place, number * branch, key)
    put(key, EMIT_START)
    low = hashed(get(pool), key, EMIT_FACTOR)
    return hashed(get(pool + 8), key, EMIT_FACTOR) << 32 | low

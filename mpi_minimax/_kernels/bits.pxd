# Counter-based random numbers (SplitMix64). A stream is a function of its key and its index, so
# no generator has state to checkpoint, and no draw depends on which rank makes it.

from libc.math cimport M_PI, cos, log, sin, sqrt
from libc.stdint cimport uint64_t


cdef inline uint64_t next_bits(uint64_t* state) noexcept:
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t bits = state[0]
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef inline uint64_t substream(uint64_t key, uint64_t index) noexcept:
    key ^= next_bits(&index)
    return next_bits(&key)


cdef inline double next_uniform(uint64_t* state) noexcept:
    """In [0, 1)."""
    return <long long>(next_bits(state) >> 11) * (1.0 / 9007199254740992.0)


cdef inline void next_normal_pair(uint64_t* state, double* first, double* second) noexcept:
    """By the Box-Muller transform."""
    cdef double radius = sqrt(-2 * log(1 - next_uniform(state)))
    cdef double angle = 2 * M_PI * next_uniform(state)
    first[0] = radius * cos(angle)
    second[0] = radius * sin(angle)

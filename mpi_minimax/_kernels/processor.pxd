# Hints to the compiler. None changes a result: without fused multiply-add or reassociation,
# wider vector instructions give the same bits.

from libc.stdint cimport uint64_t

cdef enum:
    LANES = 8


cdef union Word:
    double real
    uint64_t bits


cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
    #define MINIMAX_WIDE __attribute__((target_clones("avx512f", "avx2", "default"), flatten))
    #else
    #define MINIMAX_WIDE
    #endif
    /* GCC deletes a loop that only prefetches, unless something in it is volatile. */
    #define MINIMAX_PREFETCH(at) do { __builtin_prefetch(at); __asm__ volatile(""); } while (0)
    typedef double minimax_quad __attribute__((vector_size(32), aligned(8), may_alias));
    """
    # Four doubles, on which arithmetic works lane by lane. GCC would keep a vector of eight in
    # memory where registers hold four. Cython need only know that it is a floating type.
    ctypedef long double Quad "minimax_quad"

    # As a return type: compile the function for each vector width, and choose when it is loaded.
    ctypedef void wide_void "MINIMAX_WIDE void"

    void prefetch "MINIMAX_PREFETCH"(const void* address) noexcept

"""SIMD vectors, the compiler with its disk cache, and the thread pool."""

/* For the code that calls a plain entry. */

/* An untyped pointer that becomes whichever pointer a function takes, in C and in C++. */
#ifdef __cplusplus
struct hone_pointer {
    void *address;
    template <class T> operator T *() const { return static_cast<T *>(address); }
};
#define HONE_POINTER(address) hone_pointer{address}
#else
#define HONE_POINTER(address) (address)
#endif

/* An exception must not unwind into the worker, where its message would be lost. */
#if defined(__cplusplus) && defined(__cpp_exceptions) && !defined(__CUDACC_RTC__)
#include <cstdio>
#include <exception>
#define HONE_CATCHING(...) \
    try { __VA_ARGS__; } catch (const std::exception &error) { return std::fprintf(stderr, "%s\n", error.what()), -1; }
#else
#define HONE_CATCHING(...) __VA_ARGS__
#endif

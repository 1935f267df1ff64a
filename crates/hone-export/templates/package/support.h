/* The arithmetic of launches, checks of memory, and getting onto the caller's stream. */
#include <math.h>
#include <unistd.h>

#ifdef __cplusplus
#define HONE_EXTERN extern "C"
#else
#define HONE_EXTERN
#endif

static inline int64_t hone_mod(int64_t a, int64_t b) { return b ? (a % b + b) % b : 0; }
static inline int64_t hone_div(int64_t a, int64_t b) { return b ? (a - hone_mod(a, b)) / b : 0; }
static inline int64_t hone_cdiv(int64_t a, int64_t b) { return hone_div(a + b - 1, b); }
static inline int64_t hone_round_up(int64_t a, int64_t b) { return hone_cdiv(a, b) * b; }
static inline int64_t hone_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t hone_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t hone_sqrt(int64_t a) { return (int64_t)sqrt((double)a); }

static inline int64_t hone_pow(int64_t a, int64_t b) {
    int64_t power = 1;
    while (b-- > 0) power *= a;
    return power;
}

static inline int64_t hone_next_pow2(int64_t a) {
    int64_t power = 1;
    while (power < a) power *= 2;
    return power;
}

#ifdef __CUDACC__
#define HONE_ALIGNMENT 256
#else
#define HONE_ALIGNMENT 64
#endif

/* The bytes from a tensor's first element to the end of its last. A scalar has none. */
static inline uintptr_t hone_span(const hone_arg *arg) {
    static const int element_bytes[] = {8, 4, 2, 2, 1, 1, 8, 4, 2, 1, 8, 4, 2, 1, 1};
    int64_t elements = arg->rank >= 0;
    for (int axis = 0; axis < arg->rank; axis++) {
        if (arg->shape[axis] == 0) return 0;
        elements += (arg->shape[axis] - 1) * arg->strides[axis];
    }
    return (uintptr_t)(elements * element_bytes[arg->dtype]);
}

/* Kernels are judged on aligned tensors, of which those that are written overlap no other.
 * `uses` has a letter for each argument, which is `w` if it is written. */
static inline int hone_is_aligned_and_apart(const hone_arg *args, const char *uses) {
    for (int i = 0; uses[i]; i++) {
        uintptr_t start = (uintptr_t)args[i].data, end = start + hone_span(&args[i]);
        if (start % HONE_ALIGNMENT) return 0;
        for (int j = 0; uses[i] == 'w' && uses[j]; j++) {
            uintptr_t other = (uintptr_t)args[j].data;
            if (j != i && other < end && start < other + hone_span(&args[j])) return 0;
        }
    }
    return 1;
}

typedef int (*hone_launcher)(const hone_call *);

#ifdef __CUDACC__
static inline int64_t hone_sm_count(void) {
    int device = 0, count = 1;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device);
    return count;
}

/* The kernels are built so that 0 is their thread's own stream, where a caller means the legacy one. */
static inline int hone_on_the_stream(hone_launcher launch, hone_call *call) {
    if (!call->stream) call->stream = cudaStreamLegacy;
    return launch(call);
}

/* For host code that launches on its thread's own stream. The events join that to the caller's, in a graph's capture too. */
static inline int hone_beside_the_stream(hone_launcher launch, hone_call *call) {
    cudaStream_t callers = (cudaStream_t)call->stream;
    cudaEvent_t event;
    int status = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (status) return status;
    call->stream = cudaStreamPerThread;
    if (!(status = cudaEventRecord(event, callers)) && !(status = cudaStreamWaitEvent(cudaStreamPerThread, event))) {
        status = launch(call);
        cudaEventRecord(event, cudaStreamPerThread);
        cudaStreamWaitEvent(callers, event);
    }
    cudaEventDestroy(event);
    return status;
}
#else
static inline int64_t hone_sm_count(void) { return sysconf(_SC_NPROCESSORS_ONLN); }
static inline int hone_on_the_stream(hone_launcher launch, hone_call *call) { return launch(call); }
#define hone_beside_the_stream hone_on_the_stream
#endif

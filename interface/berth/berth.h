/* berth's C interface: all that libberth.so exports. It is valid C11, and needs no CUDA header.
 *
 * A function that can fail gives a berth_status, or else a null pointer, and berth_last_error() then says why.
 * Every function is thread-safe. A struct that may grow starts with its size, which the caller sets. */

#ifndef BERTH_BERTH_H
#define BERTH_BERTH_H

/* NOLINTBEGIN(modernize-*) */

#include <berth/version.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define BERTH_NOEXCEPT noexcept
extern "C" {
#else
#define BERTH_NOEXCEPT
#endif

/* noplt saves a jump on each call. */
#if defined(__GNUC__) && !defined(__clang__) && !defined(__CUDACC__)
#define BERTH_API __attribute__((visibility("default"), noplt))
#else
#define BERTH_API __attribute__((visibility("default")))
#endif

/* The same type as cudaStream_t and CUstream. */
typedef struct CUstream_st* berth_cuda_stream;

/* ---- Errors ---- */

typedef enum berth_status {
  BERTH_SUCCESS = 0,
  BERTH_ERROR_OUT_OF_MEMORY,
  BERTH_ERROR_INVALID_ARGUMENT,
  BERTH_ERROR_CUDA,     /* `code` is a cudaError_t. */
  BERTH_ERROR_HIP,      /* `code` is a hipError_t. */
  BERTH_ERROR_OPENMP,   /* `code` is what the OpenMP call gave. */
  BERTH_ERROR_SYSTEM,   /* `code` is an errno. */
  BERTH_ERROR_CALLBACK, /* The out-of-memory callback gave up, and left `callback_data`. */
  BERTH_ERROR_INTERNAL
} berth_status;

typedef struct berth_error {
  size_t size;
  berth_status status;
  int code;
  char const* message;
  size_t requested_bytes, used_bytes, reserved_bytes, largest_free_block; /* For BERTH_ERROR_OUT_OF_MEMORY. */
  void* callback_data;
  uint64_t callback_tag; /* What the callback gave to berth_tag_callback_failure, or zero. */
} berth_error;

/* This thread's latest failure. It is valid until the next one, and a success leaves it alone. */
BERTH_API berth_error const* berth_last_error(void) BERTH_NOEXCEPT;

/* ---- The process ---- */

/* The library's BERTH_VERSION, which may be later than this header's. */
BERTH_API int berth_version(void) BERTH_NOEXCEPT;

/* How a source file was built, as bits. The C++ headers declare these before main. */
enum {
  BERTH_BUILT_FOR_PER_THREAD_STREAMS = 1, /* Stream 0 is then the per-thread stream, for the whole program. */
  BERTH_BUILT_FOR_DEBUGGING = 2           /* BERTH_DEBUG is then on by default, if no pool has been made yet. */
};
BERTH_API void berth_declare_build(unsigned flags) BERTH_NOEXCEPT;

/* False where there is no driver or no GPU. Fails if a GPU is present but unusable. Makes no context. */
BERTH_API berth_status berth_has_device(bool* answer) BERTH_NOEXCEPT;

/* Writes a size for people to read, such as "1.5 GiB". 16 bytes are enough for any. */
BERTH_API void berth_format_size(size_t bytes, char* text, size_t capacity) BERTH_NOEXCEPT;

/* ---- Kinds of memory ---- */

typedef enum berth_kind {
  BERTH_KIND_CPP,
  BERTH_KIND_MALLOC,
  BERTH_KIND_CUDA,
  BERTH_KIND_CUDA_ASYNC,
  BERTH_KIND_CUDA_UVA,
  BERTH_KIND_CUDA_HOST,
  BERTH_KIND_HIP,
  BERTH_KIND_HIP_UVA,
  BERTH_KIND_HIP_HOST,
  BERTH_KIND_OPENMP,
  BERTH_KIND_THRUST_HOST /* For pools only: the "device" memory of Thrust's CPP, OMP and TBB systems. */
} berth_kind;

typedef enum berth_kind_property {
  BERTH_IS_AVAILABLE,
  BERTH_IS_HOST_ACCESSIBLE,
  BERTH_IS_CUDA_ACCESSIBLE,
  BERTH_IS_HIP_ACCESSIBLE,
  BERTH_IS_OPENMP_ACCESSIBLE
} berth_kind_property;

BERTH_API char const* berth_kind_name(berth_kind kind) BERTH_NOEXCEPT;
BERTH_API berth_status berth_kind_parse(char const* text, size_t length, berth_kind* kind) BERTH_NOEXCEPT;
BERTH_API berth_status berth_kind_is(berth_kind kind, berth_kind_property property, bool* answer) BERTH_NOEXCEPT;

/* Fails, and says why, unless this program can use the kind on this machine. */
BERTH_API berth_status berth_kind_require(berth_kind kind) BERTH_NOEXCEPT;

/* The kind of any memory, whoever allocated it. */
BERTH_API berth_status berth_kind_of(void const* pointer, berth_kind* kind) BERTH_NOEXCEPT;

/* Waits for all work that may use memory of this kind. Leaves CUDA's graph captures valid. */
BERTH_API berth_status berth_kind_wait(berth_kind kind) BERTH_NOEXCEPT;

/* The host's physical memory. */
BERTH_API size_t berth_host_memory(void) BERTH_NOEXCEPT;

/* Copies between any two kinds, after the work on the streams that are not null. Returns once the bytes have
 * arrived. */
BERTH_API berth_status berth_copy(void* to, berth_kind to_kind, berth_cuda_stream to_stream, void const* from,
                                  berth_kind from_kind, berth_cuda_stream from_stream, size_t bytes) BERTH_NOEXCEPT;

/* ---- Streams and contexts ---- */

/* One life of a GPU's primary context, which cudaDeviceReset ends. */
typedef struct berth_context {
  void* handle;
  unsigned long long id;
  int device;
} berth_context;

/* A stream, with what can be learnt about it ahead of the calls that use it. It owns nothing, and may be copied. */
typedef struct berth_stream {
  size_t size;
  berth_cuda_stream handle;
  uint64_t id, home_thread;
  berth_context context;
} berth_stream;

/* `kind` is that of the pools that it will be used with. */
BERTH_API berth_status berth_stream_bind(berth_cuda_stream stream, berth_kind kind, berth_stream* bound)
    BERTH_NOEXCEPT;

/* What stream 0 stands for in this program. Any other stream stands for itself. */
BERTH_API berth_cuda_stream berth_stream_resolve(berth_cuda_stream stream) BERTH_NOEXCEPT;

BERTH_API berth_status berth_stream_is_capturing(berth_cuda_stream stream, bool* answer) BERTH_NOEXCEPT;

/* Waits for the stream's work, unless that is only being captured. Does nothing without a GPU. After main, when the
 * stream may be gone, it waits for the whole device. */
BERTH_API berth_status berth_stream_wait(berth_cuda_stream stream) BERTH_NOEXCEPT;

/* Later work on `stream` waits for the work queued on `other` so far. The host does not wait. */
BERTH_API berth_status berth_stream_order_after(berth_cuda_stream stream, berth_cuda_stream other) BERTH_NOEXCEPT;

/* Queues a copy between any two places that CUDA can reach. */
BERTH_API berth_status berth_stream_copy(berth_cuda_stream stream, void* to, void const* from, size_t bytes)
    BERTH_NOEXCEPT;

/* The same for pageable memory too. A pageable source is read at once, with no wait for the stream. A pageable
 * target is waited for. Without a GPU it is a plain copy. */
BERTH_API berth_status berth_stream_transfer(berth_cuda_stream stream, void* to, void const* from, size_t bytes)
    BERTH_NOEXCEPT;

/* The context of `block` if that is device memory, and otherwise that of the stream. It is started if need be. */
BERTH_API berth_status berth_context_find(void const* block, berth_cuda_stream stream, berth_context* found)
    BERTH_NOEXCEPT;

/* False after a reset, after main, and in a forked child. */
BERTH_API bool berth_context_is_usable(berth_context const* context) BERTH_NOEXCEPT;

/* Makes a context current, in relaxed capture mode, until the result is given to berth_context_leave.
 * Unless `working` is null, it gets a stream of this thread's that follows the default stream. */
typedef struct berth_context_visit berth_context_visit;
BERTH_API berth_context_visit* berth_context_enter(berth_context const* context, berth_cuda_stream* working)
    BERTH_NOEXCEPT;
BERTH_API void berth_context_leave(berth_context_visit* visit) BERTH_NOEXCEPT;

/* Graphs of one family must never run at once. In return, one may reuse memory that another has allocated on the
 * same stream and that has since been freed. None of it comes back until the family is released and they are all
 * gone. */
typedef struct berth_graph_family berth_graph_family;
BERTH_API berth_graph_family* berth_graph_family_create(void) BERTH_NOEXCEPT;
BERTH_API void berth_graph_family_release(berth_graph_family* family) BERTH_NOEXCEPT;

/* Adds the graph that the stream is capturing, if there is one and it has no family yet. */
BERTH_API berth_status berth_graph_family_add(berth_graph_family* family, berth_cuda_stream stream) BERTH_NOEXCEPT;

/* ---- Pools ---- */

typedef struct berth_pool berth_pool;

#define BERTH_UNLIMITED SIZE_MAX
#define BERTH_CURRENT_DEVICE (-1)

typedef enum berth_backing { BERTH_BACKING_AUTOMATIC, BERTH_BACKING_PAGES, BERTH_BACKING_SLABS } berth_backing;

#define BERTH_NEAREST_NODE (-1)

typedef struct berth_pool_options {
  size_t size;
  size_t limit, max_idle;
  int device;
  int const* peers; /* Null for every GPU that can reach the memory. */
  size_t peer_count;
  bool huge_pages, serial_graphs, pageable_fallback, shareable;
  berth_backing backing;
  int numa_node;
  int reserved; /* Never read: callers that were built with 0.2 leave it uninitialized. New members go after it. */
} berth_pool_options;

#define BERTH_POOL_OPTIONS_INIT \
  {sizeof(berth_pool_options),  \
   BERTH_UNLIMITED,             \
   BERTH_UNLIMITED,             \
   BERTH_CURRENT_DEVICE,        \
   NULL,                        \
   0,                           \
   false,                       \
   false,                       \
   false,                       \
   false,                       \
   BERTH_BACKING_AUTOMATIC,     \
   BERTH_NEAREST_NODE,          \
   0}

typedef struct berth_pool_statistics {
  size_t size;
  size_t requested_bytes, peak_requested_bytes;
  size_t used_bytes, peak_used_bytes;
  size_t pending_bytes, peak_pending_bytes;
  size_t reserved_bytes, peak_reserved_bytes;
  size_t largest_free_block;
  uint64_t allocations, frees, driver_calls, waits, pageable_fallbacks;
} berth_pool_statistics;

/* A new pool with one reference. `options` may be null. */
BERTH_API berth_pool* berth_pool_create(berth_kind kind, berth_pool_options const* options) BERTH_NOEXCEPT;

/* The pool that allocators use when given none. It lasts for ever, and needs no reference. */
BERTH_API berth_pool* berth_pool_default(berth_kind kind, int device) BERTH_NOEXCEPT;

/* Likewise the one in which each block is a driver allocation of its own, on whichever device is current. */
BERTH_API berth_pool* berth_pool_direct(berth_kind kind) BERTH_NOEXCEPT;

BERTH_API void berth_pool_retain(berth_pool* pool) BERTH_NOEXCEPT;

/* The last release gives the pool's memory back. It makes no CUDA call itself. */
BERTH_API void berth_pool_release(berth_pool* pool) BERTH_NOEXCEPT;

/* Gets ready for frees that name no stream. The first call in a process may wait for the GPUs that are in use. */
BERTH_API berth_status berth_pool_prepare(berth_pool* pool) BERTH_NOEXCEPT;

/* Lets in the peer GPUs that have come into use. Only a device pool of slabs needs it. */
BERTH_API berth_status berth_pool_admit_peers(berth_pool* pool) BERTH_NOEXCEPT;

BERTH_API berth_status berth_pool_read_statistics(berth_pool* pool, berth_pool_statistics* statistics)
    BERTH_NOEXCEPT;
BERTH_API berth_status berth_pool_reset_peaks(berth_pool* pool) BERTH_NOEXCEPT;
BERTH_API berth_status berth_pool_trim(berth_pool* pool) BERTH_NOEXCEPT;
BERTH_API berth_status berth_pool_reserve(berth_pool* pool, size_t bytes) BERTH_NOEXCEPT;
BERTH_API berth_status berth_pool_get_limit(berth_pool* pool, size_t* bytes) BERTH_NOEXCEPT;
BERTH_API berth_status berth_pool_set_limit(berth_pool* pool, size_t bytes) BERTH_NOEXCEPT;
BERTH_API berth_status berth_pool_get_max_idle(berth_pool* pool, size_t* bytes) BERTH_NOEXCEPT;
BERTH_API berth_status berth_pool_set_max_idle(berth_pool* pool, size_t bytes) BERTH_NOEXCEPT;

/* The size of the memory that the pool draws on. */
BERTH_API berth_status berth_pool_get_capacity(berth_pool* pool, size_t* bytes) BERTH_NOEXCEPT;

/* Waits for the device, and gives back a device pool's memory but not its addresses. Allocations then fail. */
BERTH_API berth_status berth_pool_suspend(berth_pool* pool, bool keeps_contents) BERTH_NOEXCEPT;

/* If this fails, the pool stays suspended and has lost nothing. */
BERTH_API berth_status berth_pool_resume(berth_pool* pool) BERTH_NOEXCEPT;

/* Fails with BERTH_ERROR_INTERNAL unless each reserved byte is in exactly one place. */
BERTH_API berth_status berth_pool_validate(berth_pool* pool) BERTH_NOEXCEPT;

/* Runs, with no lock held, before an allocation fails, and says whether to try again. If it sets `*failure`, the
 * allocation fails with BERTH_ERROR_CALLBACK instead. */
typedef bool (*berth_out_of_memory_callback)(void* data, size_t bytes, void** failure);

/* For a callback that sets `*failure`: says what type that has, with a nonzero number of the caller's choice.
 * Whoever allocates may not be who installed the callback, and can then tell its own payloads from others'. */
BERTH_API void berth_tag_callback_failure(uint64_t tag) BERTH_NOEXCEPT;

/* The tag of a std::exception_ptr on the heap. The caller that gets the error deletes it. */
#define BERTH_EXCEPTION_TAG UINT64_C(0x6265727468432B2B) /* "berthC++" */

/* A null callback removes the one before. `dispose`, unless null, gets `data` once that is no longer needed. */
BERTH_API berth_status berth_pool_on_out_of_memory(berth_pool* pool, berth_out_of_memory_callback callback,
                                                   void* data, void (*dispose)(void* data)) BERTH_NOEXCEPT;

/* ---- Blocks ----
 *
 * An allocation of zero bytes gives null, and is no failure. A free takes the size that was asked for, ignores a
 * null pointer, and never fails. */

/* Any stream may use the block, even when it is freed. The free makes no CUDA call. */
BERTH_API void* berth_allocate(berth_pool* pool, size_t bytes, size_t alignment) BERTH_NOEXCEPT;
BERTH_API void berth_deallocate(berth_pool* pool, void* block, size_t bytes) BERTH_NOEXCEPT;

/* In the order of a stream. */
BERTH_API void* berth_allocate_async(berth_pool* pool, berth_cuda_stream stream, size_t bytes, size_t alignment)
    BERTH_NOEXCEPT;
BERTH_API void berth_deallocate_async(berth_pool* pool, berth_cuda_stream stream, void* block, size_t bytes)
    BERTH_NOEXCEPT;

/* The same, at half the cost, on a stream that has been bound. */
BERTH_API void* berth_allocate_on(berth_pool* pool, berth_stream const* stream, size_t bytes, size_t alignment)
    BERTH_NOEXCEPT;
BERTH_API void berth_deallocate_on(berth_pool* pool, berth_stream const* stream, void* block, size_t bytes)
    BERTH_NOEXCEPT;

/* Gives a device block of over 1 MiB another such size by mapping, in the stream's order. With a null block, makes
 * one. Later calls leave it in place up to `address_bytes`. `*result` is where it now is, or null, with nothing
 * changed, if mapping cannot do it. */
BERTH_API berth_status berth_remap_on(berth_pool* pool, berth_stream const* stream, void* block, size_t bytes,
                                      size_t new_bytes, size_t address_bytes, void** result) BERTH_NOEXCEPT;

/* Whether `stream` is capturing and the live block was allocated outside that capture. A captured copy from such a
 * block reads it again at each launch. */
BERTH_API berth_status berth_block_predates_capture(berth_pool* pool, void* block, berth_cuda_stream stream,
                                                    bool* answer) BERTH_NOEXCEPT;

/* For a block from any of the above that no work uses. */
BERTH_API void berth_deallocate_idle(berth_pool* pool, void* block, size_t bytes) BERTH_NOEXCEPT;

/* `block` must be the start of a live block. Says that `stream` uses it too, so that it is not reused until the
 * work queued there before its free is done. */
BERTH_API berth_status berth_record_use(berth_pool* pool, void* block, berth_cuda_stream stream) BERTH_NOEXCEPT;

/* The same for a stream that outlives the block, which then waits for two events and not for the whole device.
 * The legacy stream stands for that of each GPU in use.
 * Does nothing unless a block of this pool starts there. */
BERTH_API berth_status berth_record_lasting_use(berth_pool* pool, void* block, berth_cuda_stream stream)
    BERTH_NOEXCEPT;

/* The free waits for the device, as CUDA's own do. Its size is only checked, under BERTH_DEBUG. */
BERTH_API void* berth_allocate_waiting(berth_pool* pool, size_t bytes, size_t alignment) BERTH_NOEXCEPT;
BERTH_API void berth_deallocate_waiting(berth_pool* pool, void* block, size_t bytes) BERTH_NOEXCEPT;

/* For the Thrust drop-in: frees a block that berth_allocate_waiting took from the default pinned pool. For any
 * other pointer it gives false, and does nothing. */
BERTH_API bool berth_deallocate_if_pinned(void* block) BERTH_NOEXCEPT;

/* Hints for managed memory. `device` may be -1 for the host, and `advice` is a cudaMemoryAdvise. */
BERTH_API berth_status berth_prefetch(void const* start, size_t bytes, int device, berth_cuda_stream stream)
    BERTH_NOEXCEPT;
BERTH_API berth_status berth_advise(void const* start, size_t bytes, int advice, int device) BERTH_NOEXCEPT;

/* ---- Snapshots ---- */

typedef enum berth_range_state { BERTH_RANGE_LIVE, BERTH_RANGE_PENDING, BERTH_RANGE_FREE } berth_range_state;

typedef struct berth_snapshot_range {
  size_t size;
  berth_range_state state;
  void const* start;
  size_t bytes;
  /* The rest are for a live block, and are null or empty where it has none. */
  berth_cuda_stream stream;
  char const* label;
  size_t label_length;
  char const* stack; /* A line for each frame, the innermost first. */
} berth_snapshot_range;

/* Calls `visit`, with no lock held, for each live block and then for each other range of the pool's memory. */
BERTH_API berth_status berth_pool_snapshot(berth_pool* pool,
                                           void (*visit)(void* data, berth_snapshot_range const* range), void* data)
    BERTH_NOEXCEPT;

/* Writes the same for berth-trace, in place of any file that is there. */
BERTH_API berth_status berth_pool_write_snapshot(berth_pool* pool, char const* path) BERTH_NOEXCEPT;

/* While BERTH_SNAPSHOT is set, each allocation calls `describe` for its thread's interpreted frames, a line each
 * and the innermost first. That gives the length that it has written. Null removes it. */
BERTH_API void berth_set_interpreter(size_t (*describe)(char* text, size_t capacity)) BERTH_NOEXCEPT;

/* ---- Other processes ---- */

/* Lends bytes of a shareable pool's live block over a connected Unix socket, of type SOCK_STREAM or SOCK_SEQPACKET.
 * They may be freed at once. */
BERTH_API berth_status berth_send_block(int socket, berth_pool* pool, void const* start, size_t bytes,
                                        berth_cuda_stream stream) BERTH_NOEXCEPT;

/* Waits for the next block's message and for the sender's work on it. Fails with EOWNERDEAD if the sender died or
 * failed first. The block needs a release, which is in the order of `stream`. */
typedef struct berth_shared_block berth_shared_block;
BERTH_API berth_shared_block* berth_receive_block(int socket, berth_cuda_stream stream) BERTH_NOEXCEPT;

/* Waits only for the message, and orders `stream` after the sender's. If the sender then dies, the stream goes on
 * with an unfinished block, which only berth_shared_block_wait reports. */
BERTH_API berth_shared_block* berth_receive_block_async(int socket, berth_cuda_stream stream) BERTH_NOEXCEPT;

/* These take null for an empty block. */
BERTH_API void* berth_shared_block_data(berth_shared_block const* block) BERTH_NOEXCEPT;
BERTH_API size_t berth_shared_block_size(berth_shared_block const* block) BERTH_NOEXCEPT;
BERTH_API bool berth_shared_block_is_pinned(berth_shared_block const* block) BERTH_NOEXCEPT;

/* Waits for the sender's work. Fails with EOWNERDEAD if the sender died or failed first. */
BERTH_API berth_status berth_shared_block_wait(berth_shared_block const* block) BERTH_NOEXCEPT;

/* The block goes back once the work that its stream has now is done. */
BERTH_API void berth_shared_block_release(berth_shared_block* block) BERTH_NOEXCEPT;

/* ---- Labels ---- */

typedef struct berth_label berth_label;

/* Labels with the same text are one. Each open needs a close. */
BERTH_API berth_label* berth_label_open(char const* text, size_t length) BERTH_NOEXCEPT;
BERTH_API void berth_label_close(berth_label* label) BERTH_NOEXCEPT;

/* Names this thread's calls in BERTH_TRACE, and gives the name before. `text` may be null, and must outlive its
 * use. */
BERTH_API char const* berth_label_calls(char const* text) BERTH_NOEXCEPT;

/* Count a block of any memory under a label. */
BERTH_API berth_status berth_label_add(berth_label* label, void const* block, size_t bytes) BERTH_NOEXCEPT;
BERTH_API void berth_label_remove(berth_label* label, void const* block) BERTH_NOEXCEPT;

BERTH_API void berth_label_reset_peak(berth_label* label) BERTH_NOEXCEPT;

typedef struct berth_label_statistics {
  size_t size;
  char const* text;
  size_t length;
  size_t live_bytes, peak_bytes, live_blocks;
  uint64_t allocations;
} berth_label_statistics;

/* These call `visit` with no lock held: for each label in alphabetical order, or for each block that has one. */
BERTH_API berth_status berth_visit_labels(void (*visit)(void* data, berth_label_statistics const* label),
                                          void* data) BERTH_NOEXCEPT;
BERTH_API berth_status berth_visit_labelled_blocks(void (*visit)(void* data, char const* text, size_t length,
                                                                 void const* block, size_t bytes),
                                                   void* data) BERTH_NOEXCEPT;

/* ---- For owners of memory ---- */

/* Keeps a record under a block's address, so that whichever owner ends up with the block can undo it rightly. */
BERTH_API berth_status berth_owner_register(void const* block, void* record) BERTH_NOEXCEPT;

/* Removes and gives the block's record, or null. Should a reset have left it several, `likeliest` is preferred. */
BERTH_API void* berth_owner_unregister(void const* block, void const* likeliest) BERTH_NOEXCEPT;

/* One whole allocation of CUDA's. */
typedef struct berth_cuda_allocation {
  size_t size;
  void* start;
  size_t bytes;
  berth_kind kind;
  berth_context context;
} berth_cuda_allocation;

/* Fails unless `start` is what cudaMalloc, cudaMallocHost or cudaMallocManaged gave, or cudaHostRegister was given.
 */
BERTH_API berth_status berth_adopt(void const* start, berth_cuda_allocation* found) BERTH_NOEXCEPT;

/* Undoes that call once no work uses the memory. Does nothing after a reset or in a forked child. */
BERTH_API void berth_free_adopted(berth_cuda_allocation const* allocation) BERTH_NOEXCEPT;

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif

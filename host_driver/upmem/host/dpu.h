// The host's calls, for programs written for UPMEM's SDK. They work under `nearmem upmem`.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

// In the order of `Error` in protocol.py.
typedef enum dpu_error_t {
  DPU_OK,
  DPU_ERR_SYSTEM,
  DPU_ERR_ALLOCATION,
  DPU_ERR_INVALID_DPU_SET,
  DPU_ERR_ELF_INVALID_FILE,
  DPU_ERR_ELF_NO_SUCH_FILE,
  DPU_ERR_NO_PROGRAM_LOADED,
  DPU_ERR_UNKNOWN_SYMBOL,
  DPU_ERR_INVALID_SYMBOL_ACCESS,
  DPU_ERR_DPU_FAULT,
} dpu_error_t;

typedef enum dpu_launch_policy_t { DPU_ASYNCHRONOUS, DPU_SYNCHRONOUS } dpu_launch_policy_t;
typedef enum dpu_xfer_t { DPU_XFER_TO_DPU, DPU_XFER_FROM_DPU } dpu_xfer_t;
// The flags are plain integers, so that C++ can combine them too.
enum { DPU_XFER_DEFAULT = 0, DPU_XFER_NO_RESET = 1, DPU_XFER_ASYNC = 2 };
enum { DPU_CALLBACK_DEFAULT = 0, DPU_CALLBACK_ASYNC = 1, DPU_CALLBACK_NONBLOCKING = 2, DPU_CALLBACK_SINGLE_CALL = 4 };
typedef unsigned dpu_xfer_flags_t, dpu_callback_flags_t;

#define DPU_ALLOCATE_ALL UINT32_MAX
#define DPU_MRAM_HEAP_POINTER_NAME "__sys_used_mram_end"

struct dpu_t;
struct dpu_program_t;
// DPUs that follow one another: all of an allocation, one rank of it, or one DPU.
struct dpu_set_t {
  struct dpu_t *dpu;
  uint32_t count;
};

// `profile` is ignored.
dpu_error_t dpu_alloc(uint32_t dpus, const char *profile, struct dpu_set_t *set);
dpu_error_t dpu_alloc_ranks(uint32_t ranks, const char *profile, struct dpu_set_t *set);
dpu_error_t dpu_free(struct dpu_set_t set);
dpu_error_t dpu_get_nr_dpus(struct dpu_set_t set, uint32_t *dpus);
dpu_error_t dpu_get_nr_ranks(struct dpu_set_t set, uint32_t *ranks);

// `program` may be NULL. Nothing here takes one, so it is set to NULL.
dpu_error_t dpu_load(struct dpu_set_t set, const char *path, struct dpu_program_t **program);
dpu_error_t dpu_launch(struct dpu_set_t set, dpu_launch_policy_t policy);
dpu_error_t dpu_sync(struct dpu_set_t set);
dpu_error_t dpu_status(struct dpu_set_t set, bool *done, bool *fault);
// It calls `callback` for each rank, or once for the set. All earlier calls have taken effect.
dpu_error_t dpu_callback(struct dpu_set_t set, dpu_error_t (*callback)(struct dpu_set_t, uint32_t, void *),
                         void *argument, dpu_callback_flags_t flags);

dpu_error_t dpu_copy_to(struct dpu_set_t set, const char *symbol, uint32_t offset, const void *from, size_t bytes);
dpu_error_t dpu_copy_from(struct dpu_set_t dpu, const char *symbol, uint32_t offset, void *to, size_t bytes);
dpu_error_t dpu_broadcast_to(struct dpu_set_t set, const char *symbol, uint32_t offset, const void *from,
                             size_t bytes, dpu_xfer_flags_t flags);
// A push involves only those DPUs of its set that have been given a buffer.
dpu_error_t dpu_prepare_xfer(struct dpu_set_t set, void *buffer);
dpu_error_t dpu_push_xfer(struct dpu_set_t set, dpu_xfer_t direction, const char *symbol, uint32_t offset,
                          size_t bytes, dpu_xfer_flags_t flags);

// What one DPU printed during its last launch.
dpu_error_t dpu_log_read(struct dpu_set_t dpu, FILE *stream);
dpu_error_t dpulog_read_for_dpu(struct dpu_t *dpu, FILE *stream);

// The error in words, which the caller frees.
char *dpu_error_to_string(dpu_error_t error);

// These serve the macros below.
struct dpu_set_t dpu_part_(struct dpu_set_t set, uint32_t index, bool by_rank);
void dpu_report_(dpu_error_t error, const char *file, int line);

#define DPU_CHECK(call, on_error) \
  do { \
    dpu_error_t dpu_error_ = (call); \
    if (dpu_error_ != DPU_OK) { \
      dpu_report_(dpu_error_, __FILE__, __LINE__); \
      on_error; \
    } \
  } while (0)
#define DPU_ASSERT(call) DPU_CHECK(call, exit(EXIT_FAILURE))

// DPU_FOREACH(set, dpu) or DPU_FOREACH(set, dpu, index), and the same for ranks.
#define DPU_FOREACH(...) DPU_FOURTH_(__VA_ARGS__, DPU_INDEXED_, DPU_PLAIN_, _)(false, DPU_FRESH_(__COUNTER__), __VA_ARGS__)
#define DPU_RANK_FOREACH(...) DPU_FOURTH_(__VA_ARGS__, DPU_INDEXED_, DPU_PLAIN_, _)(true, DPU_FRESH_(__COUNTER__), __VA_ARGS__)

#define DPU_FOURTH_(a, b, c, fourth, ...) fourth
#define DPU_JOINED_(a, b) a##b
#define DPU_FRESH_(number) DPU_JOINED_(dpu_index_, number)
// After the loop, `part` is the last one and `index` is their number.
#define DPU_NEXT_(by_rank, i, set, part) (dpu_part_(set, i, by_rank).count && ((part) = dpu_part_(set, i, by_rank), true))
#define DPU_PLAIN_(by_rank, i, set, part) for (uint32_t i = 0; DPU_NEXT_(by_rank, i, set, part); i++)
#define DPU_INDEXED_(by_rank, i, set, part, index) \
  for (uint32_t i = 0; (index) = i, DPU_NEXT_(by_rank, i, set, part); i++)

#ifdef __cplusplus
}
#endif

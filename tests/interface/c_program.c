/* berth.h from C, linked against libberth alone. Without a GPU, pinned memory is host memory. */

#include <berth/berth.h>

#include <stdio.h>
#include <string.h>

static int checks = 0;

static void check(bool holds, char const* what) {
  printf("%s %d - C: %s\n", holds ? "ok" : "not ok", ++checks, what);
}

static bool raise_limit(void* pool, size_t bytes, void** failure) {
  (void)failure;
  return berth_pool_set_limit(pool, 4 * bytes) == BERTH_SUCCESS;
}

int main(void) {
  berth_pool_options options = BERTH_POOL_OPTIONS_INIT;
  options.limit = 1 << 20;
  berth_pool* pool = berth_pool_create(BERTH_KIND_CUDA_HOST, &options);
  char* block = berth_allocate(pool, 1000, 1);
  check(berth_version() == BERTH_VERSION && block != NULL && (uintptr_t)block % 512 == 0, "a block is allocated");

  check(berth_allocate(pool, 8 << 20, 1) == NULL && berth_last_error()->status == BERTH_ERROR_OUT_OF_MEMORY &&
            strstr(berth_last_error()->message, "limit is 1.0 MiB") != NULL,
        "a failure says why");
  berth_pool_on_out_of_memory(pool, raise_limit, pool, NULL);
  void* large = berth_allocate(pool, 8 << 20, 1);
  check(large != NULL, "a callback can raise the limit");
  berth_deallocate(pool, large, 8 << 20);

  berth_pool_statistics older = {.size = offsetof(berth_pool_statistics, used_bytes), .used_bytes = 7};
  check(berth_pool_read_statistics(pool, &older) == BERTH_SUCCESS && older.requested_bytes == 1000 &&
            older.used_bytes == 7,
        "a struct from an older header is filled no further than its size");
  older.size = 0;
  check(berth_pool_read_statistics(pool, &older) == BERTH_ERROR_INVALID_ARGUMENT &&
            berth_pool_trim(NULL) == BERTH_ERROR_INVALID_ARGUMENT &&
            berth_pool_create((berth_kind)15, NULL) == NULL,
        "a bad argument is refused");

  berth_deallocate(pool, block, 1000);
  check(berth_pool_validate(pool) == BERTH_SUCCESS, "the pool is whole");
  berth_pool_release(pool);
  printf("1..%d\n", checks);
  return 0;
}

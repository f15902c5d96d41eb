#include "../rig/cuda_objects.hpp"

#include <berth/device_buffer.hpp>
#include <berth/par.hpp>
#include <berth/staging_vector.hpp>

#include <thrust/sort.h>

#include <algorithm>
#include <numeric>

using namespace rig;

TEST_CASE("fifty sorts in one capture share their temporaries, and each replay sorts" * needs_gpu()) {
  stream const on;
  berth::staging_vector<int> input(1'000'000, cudaStream_t{on});
  berth::staging_vector<int> output(input.size(), cudaStream_t{on});
  auto const reserved_by = [&](int sorts) {
    berth::device_pool const pool;
    graph const pipeline{on, [&] {
                           berth::device_buffer<int> keys(input, {on, pool});
                           for (int i = 0; i < sorts; ++i)
                             thrust::sort(berth::par_nosync(on, pool), keys.begin(), keys.end());
                           keys.copy_to(output);
                         }};
    for (int const least : {0, 5}) {
      std::iota(input.rbegin(), input.rend(), least);
      pipeline.launch(on);
      on.wait();
      CHECK(std::equal(output.begin(), output.end(), input.rbegin()));
    }
    return pool.statistics().peak_reserved_bytes;
  };
  std::size_t const by_one = reserved_by(1);
  std::size_t const by_fifty = reserved_by(under_compute_sanitizer() ? 1 : 50);  // A checker forbids the reuse.
  CHECK(by_fifty <= by_one + by_one / 10);
  finish_cleanly();
}

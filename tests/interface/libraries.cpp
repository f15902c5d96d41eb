#include "../rig/rig.hpp"

#include <berth/pinned_pool.hpp>
#include <berth/pinned_vector.hpp>

#include <dlfcn.h>

#include <filesystem>

TEST_CASE("a block may be freed in another shared library, even one that exports nothing and is closed" *
          doctest::skip(rig::is_simulated())) {
  auto const path = std::filesystem::read_symlink("/proc/self/exe").replace_filename("libother_library.so");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  REQUIRE_MESSAGE(library != nullptr, doctest::String{dlerror()});
  using vector = berth::pinned_vector<int>;
  auto const requested = [] { return berth::pinned_pool::get_default().statistics().requested_bytes; };
  std::size_t const before = requested();
  {
    vector given(1000, 7);
    vector made;
    reinterpret_cast<void (*)(vector*, vector*)>(dlsym(library, "grow_and_drop"))(&given, &made);
    dlclose(library);
    CHECK((made == vector(1000, 7) && given.capacity() == 0));
    CHECK(requested() == before + 4000);
  }
  CHECK(requested() == before);
}

// A program, and with -DPLUGIN a plugin that it loads, uses and unloads.

#include <berth/managed_allocator.hpp>
#include <berth/pinned_allocator.hpp>
#include <berth/pooled.hpp>
#include <berth/tracked.hpp>

#include <dlfcn.h>

#include <cstdio>
#include <vector>

#ifdef PLUGIN

extern "C" [[gnu::visibility("default")]] void* exchange(void* block) {
  std::vector<int, berth::pooled<berth::managed_allocator<int>>> const scratch(1000, 1);
  berth::pinned_pool pool = berth::pinned_pool::get_default();
  pool.deallocate(block, 100);
  return pool.allocate(4096);
}

#else

int main(int /*count*/, char** arguments) try {
  berth::pinned_pool pool = berth::pinned_pool::get_default();
  void* plugin = dlopen(arguments[1], RTLD_NOW);
  if (plugin == nullptr) throw std::runtime_error{dlerror()};
  void* block = reinterpret_cast<void* (*)(void*)>(dlsym(plugin, "exchange"))(pool.allocate(100));
  dlclose(plugin);
  std::printf("%zu ", pool.statistics().requested_bytes);
  pool.deallocate(block, 4096);
  std::printf("%zu ", pool.statistics().requested_bytes);

  using counted = berth::tracked<berth::pooled<berth::managed_allocator<char>>>;
  std::vector<char, counted> const after(1000, counted{"after"});
  std::puts("survived");
} catch (std::exception const& error) {
  std::puts(error.what());
  return 1;
}

#endif

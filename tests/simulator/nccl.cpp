// A library with NCCL's file name, which reports the version in SIMULATED_NCCL.

#include <cstdlib>
#include <string>

extern "C" int ncclGetVersion(int* version) {
  *version = std::stoi(std::getenv("SIMULATED_NCCL"));
  return 0;
}

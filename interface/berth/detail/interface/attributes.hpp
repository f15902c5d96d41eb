#pragma once

#ifdef __CUDACC__
#define BERTH_HOST_DEVICE __host__ __device__
#else
#define BERTH_HOST_DEVICE
#endif

/// For a template that Thrust compiles for the device too, but runs only on the host.
#ifdef __NVCC__
#define BERTH_HOST_ONLY_IN_PRACTICE _Pragma("nv_exec_check_disable") __host__ __device__
#else
#define BERTH_HOST_ONLY_IN_PRACTICE
#endif

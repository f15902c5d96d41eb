#pragma once

// HIP 5's headers for NVIDIA wrap calls and fields that CUDA 12 and 13 removed or changed. berth uses none of them;
// these stand-ins only let the headers compile. Included ahead of hip.cpp, and nowhere else.

#include <cuda.h>
#include <cuda_runtime.h>
#include <hip/hip_version.h>

#if HIP_VERSION_MAJOR < 6
#define cudaBindTexture(...) cudaErrorNotSupported
#define cudaBindTexture2D(...) cudaErrorNotSupported
#define cudaGetTextureAlignmentOffset(...) cudaErrorNotSupported

#if CUDART_VERSION >= 13000
#undef cuCtxCreate
#define cuCtxCreate(...) CUDA_ERROR_NOT_SUPPORTED
#define cudaMemAdvise(...) cudaErrorNotSupported
#define cudaMemPrefetchAsync(...) cudaErrorNotSupported
#define cudaLaunchCooperativeKernelMultiDevice(...) cudaErrorNotSupported
#define cudaDevAttrCooperativeMultiDeviceLaunch cudaDevAttrCooperativeLaunch

struct cuda_12_device_properties : cudaDeviceProp {
  int clockRate, computeMode, cooperativeMultiDeviceLaunch, kernelExecTimeoutEnabled, memoryClockRate;
};
#define cudaDeviceProp cuda_12_device_properties
#endif
#endif

# HIP and OpenMP, for those who ask for them. Each needs flags of its own, and so is compiled apart.

backend_flags = []
backend_libraries = []
backend_dependencies = []
platform = meson.project_source_root() / 'platform'
backend_options = {'include_directories': include_directories('../..'), 'gnu_symbol_visibility': 'inlineshidden', 'pic': true, 'override_options': library_options}

on_amd = get_option('hip_platform') == 'amd'
hip_flags = on_amd ? ['-D__HIP_PLATFORM_AMD__'] : ['-D__HIP_PLATFORM_NVIDIA__', '-include', platform / 'hip_on_cuda.hpp']
hip_runtime = on_amd ? cpp.find_library('amdhip64', required: get_option('hip')) : declare_dependency(dependencies: [cuda_headers, cuda_runtime])
if hip_runtime.found() and cpp.has_header('hip/hip_version.h', required: get_option('hip'))
  backend_flags += '-DBERTH_WITH_HIP'
  backend_dependencies += hip_runtime
  backend_libraries += static_library('berth-hip', platform / 'hip.cpp', cpp_args: hip_flags, dependencies: hip_runtime, kwargs: backend_options)
endif

openmp = dependency('openmp', required: get_option('openmp'))
if openmp.found()
  # LLVM keeps omp_target_alloc in a library of its own, beside the compiler.
  if cpp.get_id() == 'clang'
    resources = run_command(cpp.cmd_array(), '-print-resource-dir', check: true).stdout().strip()
    openmp = declare_dependency(dependencies: [openmp, cpp.find_library('omptarget', dirs: fs.parent(fs.parent(resources)))])
  endif
  backend_flags += '-DBERTH_WITH_OPENMP'
  backend_dependencies += openmp
  backend_libraries += static_library('berth-openmp', platform / 'openmp.cpp', dependencies: openmp, kwargs: backend_options)
endif

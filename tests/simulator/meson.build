# It takes the driver's name, so that libberth finds it loaded already.
simulated_driver = shared_library(
  'cuda',
  'linux_calls.cpp',
  'machine.cpp',
  'memory_calls.cpp',
  'runtime_calls.cpp',
  'stream_calls.cpp',
  override_options: ['optimization=1'],
  soversion: '1',
  dependencies: [cuda_headers, dependency('threads'), declare_dependency(compile_args: stream_flags)],
)

mock_nccl = shared_module('nccl', 'nccl.cpp')

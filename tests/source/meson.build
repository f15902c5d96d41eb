# Checks of the source text and the built library, which call the compilers themselves.

include_flags = cuda_flags
foreach layer : header_layers + ['legacy']
  include_flags += '-I' + meson.project_source_root() / layer
endforeach

nvcc_command = []
if has_nvcc
  nvcc_command = [meson.get_compiler('cuda').cmd_array()[-1]] + nvcc_flags + include_flags
  if get_option('cuda_ccbindir') != ''
    nvcc_command += '-ccbin=' + get_option('cuda_ccbindir')
  endif
endif

toolchain = {
  'BERTH_TEST_CXX': cpp.cmd_array()[-1],
  'BERTH_TEST_CXX_FLAGS': '\n'.join(include_flags + stream_flags),
  'BERTH_TEST_RUNTIME_LINK_FLAGS': '\n'.join(cuda_library_flags + ['-ldl', '-pthread']),
  'BERTH_TEST_NVCC': '\n'.join(nvcc_command).replace('-isystem', '-isystem='),
  'BERTH_TEST_RMM_FLAGS': rmm.found() ? '\n'.join(['-std=c++20'] + rmm_flags).replace('-isystem', '-isystem=') : '',
  'BERTH_TEST_TOOLKIT': toolkit,
  'BERTH_TEST_LIBRARY': libberth.full_path(),
}

slow_suites = ['consumers', 'wheel', 'docs', 'headers', 'mixed_builds', 'refusals']
foreach name : ['binaries', 'host_compiler', 'layout'] + slow_suites
  test(
    name,
    python,
    args: [pytest_arguments, files('test_' + name + '.py')],
    env: toolchain,
    depends: libberth,
    suite: name in slow_suites ? [name, 'slow'] : name,
    priority: name in slow_suites ? 1 : 0,
    kwargs: tap,
  )
endforeach

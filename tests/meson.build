doctest = cpp.has_header('doctest/doctest.h') ? declare_dependency() : dependency('doctest', required: optional['tests'], include_type: 'system')
if not doctest.found()
  subdir_done()
endif

headers = [berth_without_runtime, legacy_headers, doctest, declare_dependency(compile_args: stream_flags)]
has_hip = backend_flags.contains('-DBERTH_WITH_HIP')
tap = {'protocol': 'tap', 'timeout': 1200}
pytest_arguments = ['-B', '-m', 'pytest', '--tap']

# Optimising the tests would take longer than it saves.
test_options = ['optimization=0']

add_test_setup('quick', exclude_suites: 'slow', is_default: not meson.is_subproject())
add_test_setup('all')

subdir('source')

if add_languages('c', native: false, required: false)
  c_program = executable(
    'c_program',
    'interface/c_program.c',
    c_args: '-pedantic-errors',
    include_directories: public_headers,
    link_with: libberth,
    override_options: ['c_std=c11'],
  )
  test('from C', c_program, suite: 'interface', kwargs: tap)
endif

# Compiled once, and run on the simulator, on a GPU, and with no GPU.
test_main = static_library('test_main', 'rig/main.cpp', dependencies: headers, override_options: test_options)
rig = static_library('rig', 'rig/host_failure.cpp', 'rig/partner.cpp', 'rig/subjects.cpp', dependencies: headers, override_options: test_options)
safety_suites = static_library(
  'safety_suites',
  'hazards/contexts.cpp',
  'hazards/fences.cpp',
  'hazards/footprint.cpp',
  'hazards/graphs.cpp',
  'hazards/memory.cpp',
  'hazards/processes.cpp',
  'hazards/streams.cpp',
  'interface/misuse.cpp',
  'sharing/lending.cpp',
  'sharing/messages.cpp',
  'stress/model.cpp',
  'stress/stress.cpp',
  'stress/threads.cpp',
  dependencies: headers,
  override_options: test_options,
)
interface_suites = static_library(
  'interface_suites',
  'interface/any_allocator.cpp',
  'interface/buffers.cpp',
  'interface/conformance.cpp',
  'interface/containers.cpp',
  'interface/legacy.cpp',
  'interface/pool_control.cpp',
  'interface/resources.cpp',
  'interface/smart_pointers.cpp',
  'trace/recording.cpp',
  'trace/snapshots.cpp',
  cpp_args: [
    '-DHAS_OPENMP=' + openmp.found().to_int().to_string(),
    '-DHIP_RUNS_ON_CUDA=' + (has_hip and not on_amd).to_int().to_string(),
  ],
  dependencies: headers,
  override_options: test_options,
)

subdir('simulator')
simulated_rig = static_library('simulated_rig', 'rig/simulated_rig.cpp', dependencies: headers, override_options: test_options)
# The old kind of run path comes before a real driver on LD_LIBRARY_PATH.
on_simulator = {'link_with': simulated_driver, 'link_args': '-Wl,--disable-new-dtags', 'dependencies': headers, 'override_options': test_options}

# HIP's NVIDIA platform calls more of the runtime than the simulator has.
if on_amd
  simulated_safety = executable(
    'simulated_safety',
    'hazards/machines.cpp',
    'hazards/networks.cpp',
    'hazards/simulated_only.cpp',
    'stress/failures.cpp',
    cpp_args: '-DMOCK_NCCL="' + mock_nccl.full_path() + '"',
    link_whole: [test_main, rig, safety_suites, simulated_rig],
    kwargs: on_simulator,
  )
  test('safety on the simulator', simulated_safety, args: '--test-case-exclude=stress*', suite: 'safety', depends: mock_nccl, kwargs: tap)
  # The line above reports the skips of both.
  test('stress on the simulator', simulated_safety, args: ['--test-case=stress*', '--no-skipped-summary'], suite: 'stress', priority: 1, kwargs: tap)

  simulated_interface = executable(
    'simulated_interface',
    'trace/tool.cpp',
    cpp_args: '-DSTORED_TRACES="' + meson.current_source_dir() / 'trace' + '"',
    export_dynamic: true,
    link_whole: [test_main, rig, interface_suites, simulated_rig],
    kwargs: on_simulator,
  )
  test('interface on the simulator', simulated_interface, suite: 'interface', depends: tools, kwargs: tap)

  # The library's private classes, which libberth does not export.
  unit = executable(
    'unit',
    'unit/address_heap.cpp',
    'unit/backings.cpp',
    'unit/numa.cpp',
    'unit/pending.cpp',
    'unit/sizes.cpp',
    'unit/waiting.cpp',
    link_whole: [test_main, simulated_rig],
    kwargs: on_simulator + {'dependencies': [core_dep, doctest]},
  )
  test('units', unit, suite: 'unit', kwargs: tap)

  if tools.length() != 0
    subdir('fuzz')
  endif
endif

if has_python_package
  foreach name : ['simulated', 'frameworks', 'networks']
    variables = environment()
    variables.prepend('PYTHONPATH', meson.project_build_root() / 'python')
    if name == 'simulated'
      variables.prepend('LD_LIBRARY_PATH', fs.parent(simulated_driver.full_path()))
    endif
    test(
      'Python, ' + name,
      interpreter,
      args: [pytest_arguments, files('python/test_' + name + '.py')],
      env: variables,
      depends: python_package + [simulated_driver],
      suite: 'python',
      is_parallel: name == 'simulated',
      kwargs: tap,
    )
  endforeach
endif

if has_nvcc
  with_runtime = headers + [berth_dep]
  real_rig = static_library('real_rig', 'rig/real_rig.cu', cuda_args: nvcc_flags, dependencies: with_runtime)
  other_library = shared_module(
    'other_library',
    'interface/other_library.cpp',
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'interface/other_library.map',
    dependencies: berth_dep,
  )
  real = executable(
    'real',
    'gpu/assumptions.cpp',
    'gpu/backings.cpp',
    'gpu/device_objects.cu',
    'gpu/early_launch.cu',
    'interface/libraries.cpp',
    'thrust/graphs_on_gpu.cu',
    'thrust/members_on_gpu.cu',
    'thrust/vectors_on_gpu.cu',
    cuda_args: nvcc_flags,
    link_whole: [test_main, rig, safety_suites, interface_suites, real_rig],
    export_dynamic: true,
    link_language: 'cpp',
    override_options: test_options,
    dependencies: with_runtime,
  )
  test('on this machine', real, suite: 'real', depends: [other_library, tools], is_parallel: false, kwargs: tap)

  host_system = executable(
    'host_system',
    'thrust/members.cpp',
    'thrust/vectors.cpp',
    cpp_args: '-DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP',
    link_whole: [test_main, rig, real_rig],
    link_language: 'cpp',
    override_options: test_options,
    dependencies: with_runtime,
  )
  test('on Thrust\'s host system', host_system, suite: 'real', env: {'CUDA_VISIBLE_DEVICES': ''}, kwargs: tap)

  if has_hip
    hip_work = static_library('hip_work', 'backends/hip_work.cpp', cpp_args: hip_flags, dependencies: hip_runtime)
    hip_tests = executable(
      'hip',
      'backends/hip.cpp',
      link_whole: [test_main, rig, real_rig, hip_work],
      link_language: 'cpp',
      dependencies: with_runtime,
    )
    test('HIP', hip_tests, suite: 'real', is_parallel: false, kwargs: tap)
  endif

  if openmp.found()
    offload_flags = cpp.get_id() == 'gcc' ? get_option('offload_flags') : []
    openmp_tests = executable(
      'openmp',
      'backends/openmp.cpp',
      cpp_args: offload_flags,
      link_args: offload_flags,
      link_whole: [test_main, rig, real_rig],
      link_language: 'cpp',
      dependencies: with_runtime + [openmp],
    )
    test('OpenMP', openmp_tests, suite: 'real', is_parallel: false, kwargs: tap)
  endif
endif

if has_nvcc and rmm.found()
  ecosystem = executable(
    'ecosystem',
    'ecosystem/containers.cu',
    cuda_args: nvcc_flags,
    link_whole: [test_main, real_rig],
    link_language: 'cpp',
    override_options: test_options + ['cuda_std=c++20'],
    dependencies: [rmm] + with_runtime,
  )
  test('with RMM and cuda::buffer', ecosystem, suite: 'real', is_parallel: false, kwargs: tap)
endif

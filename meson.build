project(
  'berth',
  'cpp',
  version: run_command(
    'sed',
    '-nE',
    '/VERSION_(MAJOR|MINOR|PATCH) [0-9]+$/ { s/.* //; H }; $ { x; s/^\\n//; s/\\n/./g; p }',
    'interface/berth/version.h',
    check: true,
  ).stdout().strip(),
  license: 'Apache-2.0',
  meson_version: '>=1.13.0',
  default_options: [
    'cpp_std=c++23',
    'cuda_std=c++17',
    'buildtype=release',
    'b_ndebug=if-release',
    'warning_level=2',
    # Parsing C++23's standard headers takes longer than compiling most source files.
    'unity=on',
    'unity_size=22',
  ],
)

fs = import('fs')
cpp = meson.get_compiler('cpp')
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<13')
  error('libberth is C++23 and needs GCC 13 or later, but the compiler is GCC @0@. Set CXX.'.format(cpp.version()))
endif
if cpp.get_id() == 'clang'
  # There doctest 2.4 includes <ciso646>, which libstdc++ warns of.
  add_project_arguments('-Wno-cpp', language: 'cpp')
endif

# A project that only uses berth builds neither its tests nor its tools, and needs none of their dependencies.
optional = {}
foreach name : ['tests', 'tools', 'examples', 'benchmarks', 'python']
  optional += {name: get_option(name).disable_auto_if(meson.is_subproject())}
endforeach

# Each layer may use only those before it. Those with a berth/ folder hold the public headers.
header_layers = []
foreach layer : fs.read('layers.txt').split()
  if fs.is_dir(layer / 'berth')
    header_layers += layer
  endif
endforeach
public_headers = include_directories(header_layers)
private_headers = include_directories('.')

# A parent project's dialect does not apply to the library, and its debug build would make every allocation several
# times as slow.
library_options = meson.is_subproject() ? ['cpp_std=c++23', 'optimization=2', 'b_ndebug=true'] : []
sources = fs.read('sources.txt').split()

subdir('packaging/toolkit')
subdir('packaging/backends')

# It gives a snapshot's frames their files and lines. Debian's and Ubuntu's GCC ship it.
libbacktrace = cpp.find_library('backtrace', has_headers: 'backtrace.h', required: false)
if libbacktrace.found()
  libbacktrace = declare_dependency(compile_args: '-DBERTH_WITH_LIBBACKTRACE', dependencies: libbacktrace)
endif

# A unity file exceeds GCC's default budget for inlining, and the fast paths would then make calls.
inlining_flags = cpp.get_id() == 'gcc' ? ['--param=large-unit-insns=200000'] : []

core = static_library(
  'berth-core',
  sources,
  include_directories: [private_headers, public_headers],
  cpp_args: backend_flags + inlining_flags,
  link_whole: backend_libraries,
  dependencies: [cuda_headers, dependency('threads'), dependency('dl'), libbacktrace] + backend_dependencies,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: library_options,
  pic: true,
)
core_dep = declare_dependency(include_directories: [private_headers, public_headers], link_with: core, dependencies: cuda_headers)

version_parts = meson.project_version().split('.')
library_recipe = {
  'link_whole': core,
  'link_args': ['-Wl,--version-script=' + meson.current_source_dir() / 'interface/exports.map', '-Wl,-z,nodelete'],
  'link_depends': files('interface/exports.map'),
}
libberth = shared_library(
  'berth',
  version: meson.project_version(),
  soversion: version_parts[0],
  install: not get_option('wheel'),
  install_tag: 'runtime',
  kwargs: library_recipe,
)

# Without the CUDA runtime library, which the simulator replaces.
berth_without_runtime = declare_dependency(include_directories: public_headers, link_with: libberth, dependencies: cuda_headers)
legacy_headers = declare_dependency(include_directories: include_directories('legacy'), compile_args: '-DBERTH_LEGACY_POOL')

# Meson takes the build folder's run path out of what it installs. This one stays, and leads to the installed library.
installed_run_path = meson.is_subproject() ? ['-Wl,-rpath,' + get_option('prefix') / get_option('libdir')] : []
berth_dep = declare_dependency(dependencies: [berth_without_runtime, cuda_runtime], link_args: installed_run_path)
berth_legacy_dep = declare_dependency(dependencies: [legacy_headers, berth_dep])
meson.override_dependency('berth', berth_dep)
meson.override_dependency('berth-legacy', berth_legacy_dep)

if not meson.is_subproject() and not get_option('wheel')
  subdir('packaging')
endif
subdir('packaging/rmm')

has_nvcc = false
if optional['tests'].allowed() or optional['examples'].allowed() or optional['benchmarks'].allowed()
  has_nvcc = add_languages('cuda', native: false, required: false)
  if not has_nvcc and find_program('nvcc', required: false).found()
    warning('nvcc cannot compile with the default host compiler, so .cu files are left out. Name one that it accepts with -Dcuda_ccbindir=, or use ./dev.')
  endif
endif
# g++ warns wrongly about CUB's scan once it is inlined.
nvcc_flags = ['-arch=' + get_option('gpu_arch'), '-Xcompiler=-Wno-maybe-uninitialized']
stream_flags = get_option('per_thread_default_stream') ? ['-DCUDA_API_PER_THREAD_DEFAULT_STREAM=1'] : []

tools = []
has_python_package = false
foreach name : ['tools', 'python', 'examples', 'benchmarks', 'tests']
  if optional[name].allowed()
    subdir(name)
  endif
endforeach

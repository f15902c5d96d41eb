# RMM from NVIDIA's librmm-cu13 package, if it is installed, for the tests and benchmarks. It brings its own CCCL.

rmm = dependency('', required: false)
python = find_program('python3', required: false)
if meson.is_subproject()
  subdir_done()
endif

find_package = 'import importlib.util as u, sys; s = u.find_spec(sys.argv[1]); print(s.submodule_search_locations[0] if s else "")'

librmm = get_option('rmm_root') / 'librmm'
if get_option('rmm_root') == '' and python.found()
  librmm = run_command(python, '-c', find_package, 'librmm', check: true).stdout().strip()
endif
if fs.is_dir(librmm / 'include/rmm')
  logger = fs.parent(librmm) / 'rapids_logger'
  rmm_flags = ['-I' + librmm / 'include/rapids', '-isystem' + librmm / 'include', '-isystem' + logger / 'include']
  rmm = declare_dependency(
    compile_args: rmm_flags,
    dependencies: [
      cpp.find_library('rmm', dirs: librmm / 'lib64'),
      cpp.find_library('rapids_logger', dirs: logger / 'lib64'),
    ],
  )
endif

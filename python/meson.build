wheel = get_option('wheel')
needs_python = wheel ? true : optional['python']
interpreter = import('python').find_installation(pure: false, required: needs_python)
python_headers = interpreter.found() ? interpreter.dependency(required: needs_python) : interpreter
has_python_package = python_headers.found()
if not has_python_package
  subdir_done()
endif

native_sources = files('../platform/os/libstdcxx_compatibility.cpp', 'native/block.cpp', 'native/frames.cpp', 'native/module.cpp', 'native/pools.cpp', 'native/torch_hooks.cpp')
subdir('berth')

if wheel
  foreach layer : header_layers
    install_subdir('..' / layer / 'berth', install_dir: package_folder / 'include')
  endforeach
endif

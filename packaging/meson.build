# What an installed berth has beside its library.

foreach layer : header_layers
  install_subdir('..' / layer / 'berth', install_dir: get_option('includedir'))
endforeach
install_subdir('../legacy/thrust', install_dir: get_option('includedir') / 'berth/legacy')

# nvcc takes -I but not -isystem, and -Xlinker but not -Wl. g++ and clang take these too.
# A consumer's `meson install` strips a run path that is spelt as its own is, hence the dot.
pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'berth',
  description: 'CUDA allocators for standard and Thrust containers',
  extra_cflags: '\n'.join(cuda_flags).replace('-isystem', '-I').split('\n'),
  libraries: ['-L${libdir}', '-lberth', '-Xlinker -rpath=${libdir}/.'] + cuda_library_flags + ['-ldl', '-lpthread'],
)
pkgconfig.generate(
  name: 'berth-legacy',
  description: 'The pinned allocator that Thrust 1.17 removed, over berth',
  subdirs: 'berth/legacy',
  extra_cflags: '-DBERTH_LEGACY_POOL',
  requires: 'berth',
)

cmake_folder = get_option('libdir') / 'cmake/berth'
install_data('cmake/berth-targets.cmake', install_dir: cmake_folder)
configure_file(
  input: 'cmake/berth-config.cmake.in',
  output: 'berth-config.cmake',
  configuration: {
    'include_folder': fs.relative_to(get_option('prefix') / get_option('includedir'), get_option('prefix') / cmake_folder),
    'toolkit': toolkit,
    'major': version_parts[0],
  },
  install_dir: cmake_folder,
)
configure_file(
  input: 'cmake/berth-config-version.cmake.in',
  output: 'berth-config-version.cmake',
  configuration: {'version': meson.project_version()},
  install_dir: cmake_folder,
)

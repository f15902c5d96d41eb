project('consumer', 'cpp', default_options: ['cpp_std=c++17'])

executable('consumer', 'main.cpp', dependencies: [dependency('berth'), dependency('berth-legacy')], install: true)

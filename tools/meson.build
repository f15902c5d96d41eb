cli11 = cpp.has_header('CLI/CLI.hpp') ? declare_dependency() : dependency('CLI11', required: optional['tools'], include_type: 'system')
libcsv = cpp.find_library('csv', has_headers: 'csv.h', required: optional['tools'])
if not cli11.found() or not libcsv.found()
  warning('berth-trace is left out: it needs CLI11 and libcsv.')
  subdir_done()
endif

trace_library = static_library(
  'trace',
  'trace/events.cpp',
  'trace/model_pool.cpp',
  'trace/numbers.cpp',
  'trace/picture.cpp',
  'trace/replay.cpp',
  'trace/rows.cpp',
  'trace/snapshot.cpp',
  'trace/snapshot_svg.cpp',
  'trace/svg.cpp',
  'trace/text.cpp',
  dependencies: [core_dep, libcsv],
)
trace_dep = declare_dependency(link_with: trace_library, dependencies: [core_dep, libcsv])

tools += executable('berth-trace', 'trace/main.cpp', dependencies: [trace_dep, cli11], install: true)

fuzz_targets = static_library(
  'fuzz_targets',
  'file_targets.cpp',
  'message_target.cpp',
  dependencies: [trace_dep, declare_dependency(compile_args: stream_flags)],
  override_options: test_options,
)

corpus_replay = executable(
  'corpus_replay',
  'replay.cpp',
  cpp_args: '-DCORPUS_DIRECTORY="' + meson.current_source_dir() / 'corpus' + '"',
  link_whole: [test_main, simulated_rig, fuzz_targets],
  kwargs: on_simulator + {'dependencies': [trace_dep, doctest]},
)
test('the fuzzers\' corpus', corpus_replay, suite: 'fuzz', kwargs: tap)

if get_option('fuzzer')
  executable(
    'fuzzer',
    'fuzzer.cpp',
    link_whole: fuzz_targets,
    kwargs: on_simulator + {'dependencies': trace_dep, 'link_args': ['-Wl,--disable-new-dtags', '-fsanitize=fuzzer']},
  )
endif

shared = static_library('fuzz', 'fuzz.c', c_args: strict, dependencies: engine)

# Each target, and the linker's options for it.
targets = {
  'tar': [],
  'zip': [],
  'options': [],
  'control': ['-Wl,--wrap=notifier_check', '-Wl,--wrap=notifier_send'],
}
foreach name, wraps : targets
  executable('fuzz_' + name, 'fuzz_@0@.c'.format(name), c_args: strict,
    link_args: wraps + '-fsanitize=fuzzer', link_with: shared, dependencies: engine)
endforeach

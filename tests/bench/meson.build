techniques = executable('techniques', 'library.c', 'main.c', 'percpu.c', 'tree.c',
  c_args: strict, dependencies: api)

# Too short to measure anything: it shows that every variant runs.
test('techniques', techniques, args: ['--seconds', '0.002'], suite: 'unit')

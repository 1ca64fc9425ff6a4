engine_sources += files(
  'dcache.c', 'node.c', 'table.c',
  'percpu/counter.c', 'percpu/cpu.c', 'percpu/gate.c', 'percpu/latch.c', 'percpu/limbo.c',
  'percpu/multilist.c', 'percpu/pool.c', 'percpu/tally.c', 'percpu/thread.c',
)

engine_sources += files(
  'dcache.c',
  'node.c',
  'table.c',
)

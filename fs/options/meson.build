engine_sources += files(
  'nearest.c',
  'parse.c',
  'quantity.c',
)

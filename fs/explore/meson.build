command_sources += files(
  'explore.c',
)

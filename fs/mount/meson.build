engine_sources += files(
  'config.c',
  'diagnosis.c',
  'helper.c',
  'namespace.c',
  'path.c',
  'rescue.c',
  'route.c',
  'save_lock.c',
  'service.c',
)

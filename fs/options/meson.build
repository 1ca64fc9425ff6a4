engine_sources += files('cgroup.c', 'config.c', 'host.c', 'mounts.c', 'nearest.c', 'parse.c',
  'quantity.c')

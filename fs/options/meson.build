engine_sources += files('config.c', 'host.c', 'mounts.c', 'nearest.c', 'parse.c', 'quantity.c')

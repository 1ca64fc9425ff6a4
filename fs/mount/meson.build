engine_sources += files('diagnosis.c', 'helper.c', 'namespace.c', 'path.c', 'route.c', 'service.c')

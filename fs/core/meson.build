engine_sources += files('error.c', 'text.c')

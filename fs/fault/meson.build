engine_sources += files('fault.c')

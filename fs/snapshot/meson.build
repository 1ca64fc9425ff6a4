engine_sources += files('copy.c', 'frozen.c', 'rollback.c', 'snapshot.c')

engine_sources += files('choice.c', 'crash.c', 'describe.c', 'digest.c', 'durable.c', 'log.c',
  'publish.c', 'rebuild.c', 'replay.c', 'rewind.c', 'undo_inodes.c', 'undo_names.c')
engine_sources += files('ordering.c', 'trace.c', 'witness.c')

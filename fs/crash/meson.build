engine_sources += files('choice.c', 'crash.c', 'describe.c', 'digest.c', 'durable.c', 'log.c',
  'ordering.c', 'publish.c', 'rebuild.c', 'replay.c', 'rewind.c', 'shelf.c', 'trace.c',
  'undo_inodes.c', 'undo_names.c', 'witness.c')

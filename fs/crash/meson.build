engine_sources += files('choice.c', 'crash.c', 'describe.c', 'digest.c', 'durable.c', 'fault.c', 'known.c',
  'log.c', 'logged_inodes.c', 'logged_names.c', 'paths.c', 'publish.c', 'rebuild.c', 'replay.c',
  'rewind.c')

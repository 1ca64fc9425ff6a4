engine_sources += files('actor.c', 'compare.c', 'copy.c', 'diff.c', 'frozen.c', 'plan.c', 'rights.c',
  'rollback.c', 'snapshot.c', 'stage.c')

engine_sources += files('actor.c', 'changes.c', 'compare.c', 'copy.c', 'diff.c', 'frozen.c',
  'plan.c', 'rights.c', 'rollback.c', 'scope.c', 'snapshot.c', 'stage.c')

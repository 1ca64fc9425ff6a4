engine_sources += files('subtree.c', 'walk.c')

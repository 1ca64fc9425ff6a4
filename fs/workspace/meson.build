engine_sources += files('commit.c', 'draft.c', 'salvage.c', 'scan.c', 'survey.c', 'update.c',
  'workspace.c')

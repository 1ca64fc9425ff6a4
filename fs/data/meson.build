engine_sources += files(
  'block.c', 'budget.c', 'cold.c', 'data.c', 'evict.c', 'index.c', 'origin.c', 'pages.c',
  'pieces.c', 'spill.c', 'store.c', 'view.c',
)

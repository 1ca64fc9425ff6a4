command_sources += files(
  'blame.c',
  'explore.c',
  'hazards.c',
  'manifest.c',
  'recording.c',
  'report.c',
  'sample.c',
  'timeline.c',
  'trial.c',
  'unsynced.c',
)

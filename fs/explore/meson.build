command_sources += files(
  'blame.c',
  'damage.c',
  'explore.c',
  'hazards.c',
  'manifest.c',
  'recording.c',
  'report.c',
  'sample.c',
  'sweep.c',
  'timeline.c',
  'trial.c',
  'unsynced.c',
)

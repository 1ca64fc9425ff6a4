engine_sources += files(
  'call.c',
  'client.c',
  'protocol.c',
  'server.c',
  'commands/clone.c',
  'commands/probe.c',
  'commands/resize.c',
  'commands/rollback.c',
  'commands/save.c',
  'commands/snapshot.c',
  'commands/stats.c',
)

engine_sources += files(
  'call.c',
  'client.c',
  'protocol.c',
  'server.c',
)

engine_sources += files(
  'bridge.c', 'commands.c', 'control.c', 'doorbell.c', 'drain.c', 'loop.c', 'notices.c',
  'ops_attributes.c', 'ops_data.c', 'ops_flags.c', 'ops_names.c', 'parking.c', 'port.c', 'protocol.c', 'request.c', 'server.c',
  'session.c', 'setid.c',
)

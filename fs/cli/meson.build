# This libarchive.c takes the place of the engine's.
rcufs = executable('rcufs', command_sources,
  'clone.c', 'command.c', 'crash.c', 'crashtest.c', 'diff.c', 'doctor.c', 'fault.c', 'load.c',
  'main.c', 'mount.c', 'remove.c', 'resize.c', 'rollback.c', 'run.c', 'save.c', 'snapshot.c',
  'stats.c', 'sync.c', 'unmount.c',
  '../archive/load/libarchive.c',
  c_args: strict + (get_option('dlopen') ? ['-DLIBARCHIVE_DLOPEN'] : []),
  dependencies: [engine, dependency('dl')], install: true)

install_man('../../packaging/rcufs.1')
install_data('../../packaging/rcufs.bash', rename: 'rcufs',
  install_dir: get_option('datadir') / 'bash-completion/completions')

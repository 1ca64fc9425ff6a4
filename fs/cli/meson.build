# This libarchive.c takes the place of the engine's.
rcufs = executable('rcufs',
  'child.c', 'clone.c', 'command.c', 'cover.c', 'crash.c', 'crashtest.c', 'daemon.c', 'diff.c',
  'doctor.c', 'ending.c', 'explore.c', 'fault.c', 'holders.c', 'job.c', 'keeper.c', 'load.c',
  'main.c', 'message.c', 'mount.c', 'mounted.c', 'process.c', 'progress.c', 'remove.c',
  'resize.c', 'rollback.c', 'run.c', 'save.c', 'scratch.c', 'snapshot.c', 'stats.c', 'sync.c',
  'transient.c', 'unmount.c', '../archive/load/libarchive.c',
  c_args: strict + (get_option('dlopen') ? ['-DLIBARCHIVE_DLOPEN'] : []),
  dependencies: [engine, dependency('dl')], install: true)

install_man('../../packaging/rcufs.1')
install_data('../../packaging/rcufs.bash', rename: 'rcufs',
  install_dir: get_option('datadir') / 'bash-completion/completions')

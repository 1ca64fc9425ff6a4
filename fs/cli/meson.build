rcufs = executable('rcufs',
  'child.c', 'clone.c', 'command.c', 'daemon.c', 'diff.c', 'doctor.c', 'holders.c', 'job.c',
  'ending.c', 'load.c', 'remove.c', 'main.c', 'message.c',
  'mount.c', 'mounted.c', 'process.c', 'progress.c', 'resize.c', 'rollback.c', 'run.c', 'save.c',
  'scratch.c', 'snapshot.c', 'stats.c', 'unmount.c',
  'crash.c', 'crashtest.c', 'explore.c', 'fault.c', 'keeper.c', 'sync.c', 'transient.c',
  c_args: strict, dependencies: engine, install: true)

install_man('../../packaging/rcufs.1')
install_data('../../packaging/rcufs.bash', rename: 'rcufs',
  install_dir: get_option('datadir') / 'bash-completion/completions')

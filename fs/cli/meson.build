# The subcommands, in the order of --help. NAME.c defines command_NAME.
commands = [
  'mount', 'unmount', 'run', 'doctor', 'stats', 'resize',
  'clone', 'remove', 'snapshot', 'rollback', 'diff', 'apply',
  'load', 'save',
  'crashtest', 'faulttest', 'crash', 'sync', 'fault',
]
command_list = '-DCOMMANDS='
foreach name : commands
  command_sources += files(name + '.c')
  command_list += 'COMMAND(@0@)'.format(name)
endforeach

# This ppmd.c takes the place of the engine's.
rcufs = executable('rcufs', command_sources, 'command.c', 'main.c', 'testing.c',
  '../archive/load/ppmd.c',
  c_args: strict + command_list + (get_option('dlopen') ? ['-DLIBARCHIVE_DLOPEN'] : []),
  dependencies: [engine, dependency('dl')], install: true)

if meson.can_run_host_binaries()
  custom_target(output: 'rcufs.1', input: '../../packaging/rcufs.1.in', capture: true,
    command: [find_program('../../packaging/make-manual'), rcufs, '@INPUT@'],
    install: true, install_dir: get_option('mandir') / 'man1')
endif
install_data('../../packaging/rcufs.bash', rename: 'rcufs',
  install_dir: get_option('datadir') / 'bash-completion/completions')

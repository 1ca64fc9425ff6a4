subdir('data')
subdir('core')
subdir('snapshot')
subdir('crash')
subdir('fault')
subdir('archive')
subdir('workspace')
subdir('fuse')
subdir('control')
subdir('options')
subdir('mount')

engine_library = static_library('engine', engine_sources,
  c_args: strict, include_directories: includes, dependencies: libraries,
  gnu_symbol_visibility: 'hidden', pic: true)
engine = declare_dependency(link_with: engine_library, include_directories: includes,
  dependencies: libraries)

subdir('api')

# Only the command has these.
command_sources = []
subdir('job')
subdir('explore')
subdir('cli')

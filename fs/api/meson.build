api_sources = files('files.c', 'lifecycle.c', 'paths.c', 'trees.c')

# It is never unloaded, because each thread that has used it runs its code on exit (base/rcu.c).
librcufs = shared_library('rcufs', api_sources,
  c_args: strict, dependencies: engine, gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,--exclude-libs,ALL', '-Wl,-z,nodelete'],
  version: meson.project_version(), soversion: 0, install: true)
install_headers('../include/rcufs.h')

import('pkgconfig').generate(name: 'rcufs',
  description: 'An in-memory filesystem inside your process',
  libraries: ['-L${libdir}', '-lrcufs'], extra_cflags: '-D_FILE_OFFSET_BITS=64')

# For tests that use the public calls and also look inside.
api = declare_dependency(dependencies: engine, link_with: static_library('api', api_sources,
  c_args: strict, dependencies: engine))

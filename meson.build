project('rcufs', 'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['c_std=c17', 'buildtype=debugoptimized', 'warning_level=2'])

cc = meson.get_compiler('c')
if not cc.has_header_symbol('features.h', '__GLIBC__')
  error('rcufs needs glibc. On Alpine, use the static binary: see docs/install.md')
endif
add_project_arguments('-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64', '-DFUSE_USE_VERSION=314',
  '-DRCUFS_VERSION="@0@"'.format(meson.project_version()), language: 'c')

strict = cc.get_supported_arguments('-Wconversion', '-Wshadow', '-Wstrict-prototypes',
  '-Wmissing-prototypes', '-Wformat=2', '-Wundef', '-Wvla', '-Wwrite-strings')

includes = include_directories('.', 'fs/include')
libraries = [dependency('threads')]
foreach name, version : {'fuse3': '>= 3.14', 'liburcu-memb': '>= 0.13', 'glib-2.0': '>= 2.66',
                         'libarchive': '>= 3.6', 'libzstd': '>= 1.4', 'libxxhash': '>= 0.8'}
  libraries += dependency(name, version: version, include_type: 'system')
endforeach

lockdep = get_option('buildtype') == 'debug' or get_option('b_sanitize') != 'none'
add_project_arguments(lockdep ? ['-DRCUFS_LOCKDEP'] : [], language: 'c')

add_project_arguments(get_option('fuzz') ? ['-fsanitize=fuzzer-no-link'] : [], language: 'c')

# Each folder adds its files to engine_sources, which the command, the library and the tests share.
engine_sources = lockdep ? files('base/lockdep.c') : []
subdir('base')
engine_sources += files('base/rcu.c')
subdir('dcache')
subdir('walk')
subdir('fs')
if get_option('tests')
  subdir('tests')
  subdir('scripts/benchmark')
endif
if get_option('fuzz')
  subdir('tests/fuzz')
endif

install_data('LICENSE', install_dir: get_option('datadir') / 'doc/rcufs')

rig = declare_dependency(dependencies: api, link_with: static_library('rig',
  'bare.c', 'model.c', 'rig.c', c_args: strict, dependencies: api))

# Each program, and the functions that the linker lets it stand in front of.
programs = {
  'percpu': [],
  'dcache': [],
  'walk': ['dcache_find_rcu', 'dcache_lookup_locked'],
  'data': ['index_find', 'view_unpin'],
  'cold': ['syslog', '__syslog_chk'],
  'core': [],
  'xattr': [],
  'paths': ['names_list'],
  'misses': [],
  'colocation': ['autogroup_isolate', 'host_field', 'getsid'],
  'snapshot': ['dcache_insert', 'dcache_replace', 'dcache_remove'],
  'library': [],
  'dispatch': ['uname'],
  'readers': ['pool_alloc', 'pages_alloc', 'malloc', 'calloc', 'realloc', 'aligned_alloc', 'free'],
  'faults': ['pool_alloc', 'pages_alloc', 'malloc', 'calloc', 'realloc', 'aligned_alloc', 'mmap64'],
}
if lockdep
  programs += {'lockdep': []}
endif
foreach name, functions : programs
  wraps = []
  foreach function : functions
    wraps += '-Wl,--wrap=' + function
  endforeach
  test(name,
    executable('test_' + name, 'test_@0@.c'.format(name), c_args: strict, link_args: wraps,
      dependencies: rig),
    suite: 'unit', protocol: 'tap', timeout: 300)
endforeach

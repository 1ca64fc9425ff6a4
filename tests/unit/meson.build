rig = declare_dependency(dependencies: api, link_with: static_library('rig',
  'bare.c', 'model.c', 'rig.c', c_args: strict, dependencies: api))

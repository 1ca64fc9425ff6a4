libraries += [dependency('zlib', include_type: 'system'),
  dependency('liblzma', include_type: 'system'),
  cc.find_library('bz2', has_headers: 'bzlib.h')]

engine_sources += files('buffer.c', 'codec.c', 'facl.c', 'filler.c', 'identity.c', 'import.c',
  'input.c', 'load.c', 'location.c', 'output.c', 'pace.c', 'pax.c', 'place.c', 'promise.c',
  'save.c', 'tarfeed.c', 'target.c', 'unpack.c', 'unpack_xattrs.c', 'zipname.c')

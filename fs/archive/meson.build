libraries += [dependency('zlib', include_type: 'system'),
  dependency('liblzma', include_type: 'system'),
  cc.find_library('bz2', has_headers: 'bzlib.h')]

engine_sources += files(
  'codec.c',
  'facl.c',
  'identity.c',
  'location.c',
  'progress.c',
  'load/extractor.c',
  'load/import.c',
  'load/input.c',
  'load/load.c',
  'load/place.c',
  'load/tarfeed.c',
  'load/unpack.c',
  'load/unpack_xattrs.c',
  'load/zipindex.c',
  'save/output.c',
  'save/pax.c',
  'save/save.c',
  'save/target.c',
)

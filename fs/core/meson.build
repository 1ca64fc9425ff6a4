engine_sources += files(
  'acl.c',
  'check.c',
  'directory.c',
  'export.c',
  'file.c',
  'freeze.c',
  'fs.c',
  'handles.c',
  'inode.c',
  'names.c',
  'rename.c',
  'xattr.c',
)

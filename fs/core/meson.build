engine_sources += files(
  'acl.c', 'check.c', 'directory.c', 'error.c', 'exposure.c', 'file.c', 'freeze.c', 'fs.c',
  'handles.c', 'inode.c', 'kernel.c', 'map.c', 'names.c', 'rename.c', 'text.c', 'xattr.c',
)

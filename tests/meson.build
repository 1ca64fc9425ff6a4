subdir('unit')
subdir('stress')
subdir('bench')
subdir('mount')

test('crash',
  executable('test_crash', 'unit/test_crash.c', c_args: strict, dependencies: rig),
  suite: 'unit', protocol: 'tap', timeout: 300)

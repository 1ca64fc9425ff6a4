foreach name : ['percpu', 'tree', 'mixed', 'instants', 'limits']
  test('stress-' + name,
    executable('test_' + name, 'test_@0@.c'.format(name), c_args: strict, dependencies: rig),
    suite: 'stress', protocol: 'tap', is_parallel: false, timeout: 300)
endforeach

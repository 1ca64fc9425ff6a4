executable('driver', 'driver.c', c_args: strict, dependencies: dependency('threads'))

shared_module('scarcity', 'scarcity.c', c_args: strict, name_prefix: '')
shared_module('late_pin', 'late_pin.c', c_args: strict, name_prefix: '')
executable('aio_write', 'aio_write.c', c_args: strict)

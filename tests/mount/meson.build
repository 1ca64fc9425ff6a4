shared_module('scarcity', 'scarcity.c', c_args: strict, name_prefix: '')

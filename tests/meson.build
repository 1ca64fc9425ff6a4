subdir('unit')
subdir('stress')
subdir('bench')
subdir('mount')

foreach name : ['cpu_template', 'firecracker', 'host_kind', 'progress', 'syscall_filter', 'turn']
  unit_tests += {name: {'sources': files('test_@0@.c'.format(name)), 'deps': [worker_dep]}}
endforeach

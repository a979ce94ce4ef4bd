unit_tests += {'firecracker': {'sources': files('test_firecracker.c'), 'deps': [worker_dep]}}

unit_tests += {'bucket': {'sources': files('test_bucket.c'), 'deps': [cluster_dep]}}

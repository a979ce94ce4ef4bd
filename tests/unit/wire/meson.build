unit_tests += {
  'frame': {'sources': files('test_frame.c'), 'deps': [wire_dep]},
  'output': {'sources': files('test_output.c', '../../../src/agent/process/output.c'),
             'deps': [wire_dep]},
}

foreach name : ['dialer', 'fiber', 'parsers', 'policy', 'range', 'requests', 'verdict']
  unit_tests += {'gateway_' + name: {'sources': files('test_@0@.c'.format(name)),
                                     'deps': [dialer_dep]}}
endforeach
unit_tests += {'gateway_limits': {
  'sources': files('test_limits.c', '../../../src/gateway/net/audit.c', '../../../src/gateway/net/chores.c',
                   '../../../src/gateway/net/names.c', '../../../src/gateway/net/uplink.c'),
  'deps': [gateway_parts_dep]}}

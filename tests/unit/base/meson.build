foreach name : ['config', 'id', 'json', 'rpc']
  unit_tests += {name: {'sources': files('test_@0@.c'.format(name)), 'deps': [rpc_dep]}}
endforeach

foreach name : ['repack', 'spec']
  unit_tests += {'docker_' + name: {'sources': files('test_' + name + '.c'), 'deps': [docker_dep]}}
endforeach

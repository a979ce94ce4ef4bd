foreach name : ['history', 'model', 'router', 'seal', 'store']
  unit_tests += {name: {'sources': files('test_@0@.c'.format(name)), 'deps': [api_dep]}}
endforeach

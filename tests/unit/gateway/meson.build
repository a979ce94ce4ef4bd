foreach name : ['dialer', 'fiber', 'parsers', 'policy', 'range', 'verdict']
  unit_tests += {'gateway_' + name: {'sources': files('test_@0@.c'.format(name)),
                                     'deps': [dialer_dep]}}
endforeach

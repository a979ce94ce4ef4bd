foreach name : ['dialer', 'limits', 'parsers', 'policy', 'range', 'requests', 'verdict']
  unit_tests += {'gateway_' + name: {'sources': files('test_@0@.c'.format(name)),
                                     'deps': [dialer_dep, gateway_parts_dep]}}
endforeach

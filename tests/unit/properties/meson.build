foreach name : ['policy', 'requests', 'states']
  unit_tests += {name + '_properties': {'sources': files('test_@0@.c'.format(name)),
                                        'deps': [model_dep, network_model_dep]}}
endforeach

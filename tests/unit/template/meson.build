foreach name : ['dockerfile', 'dockerignore', 'image']
  unit_tests += {name: {'sources': files('test_@0@.c'.format(name)), 'deps': [template_model_dep]}}
endforeach

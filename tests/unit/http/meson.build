foreach name : ['head', 'server', 'proxy', 'websocket', 'tls']
  unit_tests += {'http_' + name: {'sources': files('test_@0@.c'.format(name), 'peer.c'),
                                  'deps': [http_dep]}}
endforeach

foreach name : ['audit_chain', 'history', 'model', 'node', 'router', 'seal', 'store']
  unit_tests += {name: {'sources': files('test_@0@.c'.format(name)), 'deps': [api_dep]}}
endforeach
unit_tests += {'agent_replies': {
  'sources': files('test_agent_replies.c', '../../../src/control/guest/agent.c',
                   '../../../src/control/guest/process.c'),
  'deps': [base_dep, wire_dep]}}

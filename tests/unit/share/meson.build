unit_tests += {
  'share': {'sources': files('test_share.c', 'mock_guest.c'), 'deps': [share_dep]},
}

share_deps = [base_dep, wire_dep]
share_dep = declare_dependency(
  link_with: static_library('share', files(
    'files.c',
    'ledger.c',
    'locks.c',
    'names.c',
    'server.c',
    'session.c',
    'watches.c',
  ), dependencies: share_deps),
  dependencies: share_deps)

share_exe = executable('space-share', 'main.c', dependencies: [share_dep, dependency('libseccomp')])

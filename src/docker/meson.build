docker_dep = declare_dependency(
  link_with: static_library('docker', files(
    'call.c',
    'clients.c',
    'server.c',
    'system.c',
  ), dependencies: client_dep),
  dependencies: client_dep)

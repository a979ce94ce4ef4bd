docker_dep = declare_dependency(
  link_with: static_library('docker', files(
    'build.c',
    'build_context.c',
    'build_job.c',
    'call.c',
    'clients.c',
    'image.c',
    'image_pull.c',
    'image_routes.c',
    'server.c',
    'system.c',
  ), dependencies: client_dep),
  dependencies: client_dep)

client_deps = [http_dep, model_dep, tar_dep, share_dep, dependency('libcurl')]
client_dep = declare_dependency(
  link_with: static_library('client', files(
    'attach_socket.c',
    'client.c',
    'copy.c',
    'copy_in.c',
    'copy_out.c',
    'endpoint.c',
    'folder.c',
    'names.c',
    'operation.c',
    'unpack.c',
  ), dependencies: client_deps),
  dependencies: client_deps)

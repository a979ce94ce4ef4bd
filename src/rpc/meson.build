rpc_dep = declare_dependency(
  link_with: static_library('rpc', files(
    'rpc.c',
  ), dependencies: base_dep),
  dependencies: base_dep)

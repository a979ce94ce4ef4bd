rpc_dep = declare_dependency(
  link_with: static_library('rpc', files(
    'file_calls.c',
    'rpc.c',
    'sandbox_call.c', 'volume_call.c',
  ), dependencies: model_dep),
  dependencies: model_dep)

control_deps = [model_dep, rpc_dep, store_dep, dependency('libcrypto', version: '>=3.0')]
control_dep = declare_dependency(
  link_with: static_library('control', files(
    'auth.c',
    'create.c',
    'fork.c',
    'guest.c',
    'hold.c',
    'idempotency.c',
    'idle.c',
    'job.c',
    'node.c',
    'operation.c',
    'reconcile.c',
    'retention.c',
    'runner.c',
    'sandbox.c',
    'seal.c',
    'snapshot.c',
    'template.c',
    'transition.c',
    'update.c',
  ), dependencies: control_deps),
  dependencies: control_deps)

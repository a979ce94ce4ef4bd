cluster_deps = [http_dep, rpc_dep, dependency('libcurl', version: '>=7.81'), dependency('libzstd')]
cluster_dep = declare_dependency(
  link_with: static_library('cluster', files(
    'archive.c',
    'bucket.c',
    'cipher.c',
    'link.c',
    'peer.c',
    'role_keys.c',
    'settings.c',
    'signature.c',
  ), dependencies: cluster_deps),
  dependencies: cluster_deps)

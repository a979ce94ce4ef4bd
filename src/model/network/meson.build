network_model_dep = declare_dependency(
  link_with: static_library('network_model', files(
    'address.c',
    'credential_rule.c',
    'destination.c',
    'host_name.c',
    'policy.c',
    'request_verdict.c',
    'site.c',
    'upstream_proxy.c',
    'verdict.c',
  ), dependencies: base_dep),
  dependencies: base_dep)

model_dep = declare_dependency(
  link_with: static_library('model', files(
    'desktop.c',
    'duration.c',
    'fields.c',
    'host_kind.c',
    'idle_policy.c',
    'mcp.c',
    'mount.c',
    'sandbox_spec.c',
    'selector.c',
    'service.c',
    'state.c',
    'template_reference.c',
  ), dependencies: base_dep),
  dependencies: base_dep)
subdir('network')
subdir('template')

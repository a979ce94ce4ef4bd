# The parts of /openapi.json, which are merged.
openapi_parts = custom_target('openapi', output: 'openapi_parts.c',
                              command: [embed, '@OUTPUT@', 'openapi_parts', '@INPUT@'], input: files(
  'openapi/common.json',
  'openapi/keys.json',
  'openapi/operations.json',
  'openapi/sandboxes.json',
  'openapi/snapshots.json',
))

api_deps = [control_dep, http_dep]
api_dep = declare_dependency(
  link_with: static_library('api', openapi_parts, files(
    'api.c',
    'call.c',
    'errors.c',
    'native/actions.c',
    'native/keys.c',
    'native/monitoring.c',
    'native/operations.c',
    'native/sandboxes.c',
    'native/service.c',
    'native/snapshots.c',
    'page.c',
    'router.c',
    'routes.c',
  ), dependencies: api_deps),
  dependencies: api_deps)

# The parts of /openapi.json, which are merged.
openapi_parts = custom_target('openapi', output: 'openapi_parts.c',
                              command: [embed, '@OUTPUT@', 'openapi_parts', '@INPUT@'], input: files(
  'openapi/commands.json',
  'openapi/common.json',
  'openapi/keys.json',
  'openapi/operations.json',
  'openapi/sandboxes.json',
  'openapi/sessions.json',
  'openapi/snapshots.json',
))

api_deps = [control_dep, http_dep]
api_dep = declare_dependency(
  link_with: static_library('api', openapi_parts, files(
    'api.c',
    'call.c',
    'errors.c',
    'native/actions.c',
    'native/attachment.c',
    'native/command_request.c',
    'native/commands.c',
    'native/data_plane.c',
    'native/keys.c',
    'native/monitoring.c',
    'native/operations.c',
    'native/process_events.c',
    'native/process_input.c',
    'native/processes.c',
    'native/sandboxes.c',
    'native/service.c',
    'native/sessions.c',
    'native/snapshots.c',
    'page.c',
    'query.c',
    'router.c',
    'routes.c',
  ), dependencies: api_deps),
  dependencies: api_deps)

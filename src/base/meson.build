embed = find_program('embed.py')

base_deps = [host_dep, dependency('glib-2.0', version: '>=2.72', include_type: 'system'),
             dependency('jansson'), dependency('threads')]
base_dep = declare_dependency(
  link_with: static_library('base', files(
    'base64.c',
    'clock.c',
    'codec.c',
    'config.c',
    'crash_point.c',
    'error.c',
    'file.c',
    'id.c',
    'json.c',
    'log.c',
    'portable.c',
    'public_error.c',
    'socket.c',
    'stream.c',
    'text_lines.c',
    'thread.c',
    'tool.c',
  ), dependencies: base_deps),
  dependencies: base_deps)

# Apart, so that the jailed programs do not load libarchive.
tar_deps = [base_dep, dependency('libarchive')]
tar_dep = declare_dependency(
  link_with: static_library('tar', files('tar.c'), dependencies: tar_deps),
  dependencies: tar_deps)

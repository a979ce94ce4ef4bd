# Runs in the guest, whose image may have no libc: static, and so without sanitizers.
agent_exe = executable('space-agent', wire_sources, files(
    'boot.c',
    'flows.c',
    'handshake.c',
    'identity.c',
    'main.c',
    'modules.c',
    'network.c',
    'server.c',
    'shutdown.c',
    'system.c',
    'warm_up.c',
  ),
  include_directories: src_include,
  dependencies: dependency('threads'),
  c_args: get_option('optimization') == '0' ? [] : ['-D_FORTIFY_SOURCE=2'],
  link_args: ['-static', '-s'],
  override_options: ['b_pie=false', 'b_sanitize=none', 'b_coverage=false'])

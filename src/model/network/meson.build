profile_files = custom_target('profiles', input: 'profiles.json', output: 'profile_files.c',
                              command: [embed, '@OUTPUT@', 'profile_files', '@INPUT@'])

network_model_deps = [base_dep, dependency('zlib')]
network_model_dep = declare_dependency(
  link_with: static_library('network_model', profile_files, files(
    'action.c',
    'action_rule.c',
    'address.c',
    'credential_rule.c',
    'destination.c',
    'git.c',
    'graphql.c',
    'gunzip.c',
    'host_name.c',
    'need.c',
    'override.c',
    'path.c',
    'policy.c',
    'profile.c',
    'request.c',
    'request_verdict.c',
    'site.c',
    'upstream_proxy.c',
    'verdict.c',
  ), dependencies: network_model_deps),
  dependencies: network_model_deps)

gateway_deps = [http_dep, network_model_dep, rpc_dep, dependency('libseccomp')]

# What unit tests and fuzzers link too.
gateway_parts_dep = declare_dependency(
  link_with: static_library('gateway_parts', files(
    'confine.c',
    'coroutine.c',
    'dialer/record.c',
    'dns_message.c',
    'echo.c',
    'fiber.c',
    'greeting.c',
    'mask.c',
    'range.c',
  ), dependencies: gateway_deps),
  dependencies: gateway_deps)

gateway_exe = executable('space-gateway', files(
  'audit.c',
  'certificates.c',
  'chores.c',
  'datagram.c',
  'dns.c',
  'flow.c',
  'inject.c',
  'intercept.c',
  'lease.c',
  'main.c',
  'names.c',
  'tcp.c',
  'trust.c',
  'udp.c',
  'uplink.c',
  'web.c',
), dependencies: gateway_parts_dep)

dialer_dep = declare_dependency(
  link_with: static_library('dialer', files(
    'dialer/api_link.c',
    'dialer/authorities.c',
    'dialer/dial.c',
    'dialer/dialer.c',
    'dialer/own_address.c',
    'dialer/proxy.c',
    'dialer/requests.c',
    'dialer/resolver.c',
    'dialer/spool.c',
    'dialer/tenant.c',
  ), dependencies: gateway_parts_dep),
  dependencies: gateway_parts_dep)

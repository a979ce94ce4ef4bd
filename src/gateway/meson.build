gateway_deps = [http_dep, network_model_dep, rpc_dep, dependency('libseccomp')]

# What unit tests and fuzzers link too.
gateway_parts_dep = declare_dependency(
  link_with: static_library('gateway_parts', files(
    'confine.c',
    'dialer/record.c',
    'dns/message.c',
    'net/coroutine.c',
    'net/fiber.c',
    'secret/echo.c',
    'secret/mask.c',
    'secret/range.c',
    'tls/greeting.c',
  ), dependencies: gateway_deps),
  dependencies: gateway_deps)

gateway_exe = executable('space-gateway', files(
  'dns/dns.c',
  'http/web.c',
  'main.c',
  'net/audit.c',
  'net/chores.c',
  'net/datagram.c',
  'net/flow.c',
  'net/names.c',
  'net/uplink.c',
  'secret/inject.c',
  'secret/lease.c',
  'tcp.c',
  'tls/certificates.c',
  'tls/intercept.c',
  'tls/trust.c',
  'udp.c',
), dependencies: gateway_parts_dep)

dialer_dep = declare_dependency(
  link_with: static_library('dialer', files(
    'dialer/api_link.c',
    'dialer/approvals.c',
    'dialer/authorities.c',
    'dialer/dial.c',
    'dialer/dialer.c',
    'dialer/requests.c',
    'dialer/resolver.c',
    'dialer/spool.c',
    'dialer/tenant.c',
  ), dependencies: gateway_parts_dep),
  dependencies: gateway_parts_dep)

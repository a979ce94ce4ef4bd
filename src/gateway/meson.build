gateway_deps = [http_dep, network_model_dep, rpc_dep]
loop_deps = gateway_deps + [dependency('libevent_core'), dependency('libseccomp'),
                            dependency('libnghttp2', version: '>=1.43'),
                            dependency('libbrotlidec'), dependency('libzstd')]

# All but main.c, so that unit tests and fuzzers link it too.
gateway_parts_dep = declare_dependency(
  link_with: static_library('gateway_parts', files(
    'confine.c',
    'dns/dns.c',
    'dns/message.c',
    'http/admit.c',
    'http/consent.c',
  'http/exchange.c',
    'http/exchange.c',
    'http/fields.c',
    'http/forward.c',
    'http/http2.c',
    'http/pool.c',
    'http/session1.c',
    'http/session2.c',
    'net/audit.c',
    'net/datagram.c',
    'net/flow.c',
    'net/loop.c',
    'net/names.c',
    'net/transport.c',
    'net/uplink.c',
    'secret/decoder.c',
    'secret/echo.c',
    'secret/form.c',
    'secret/grpc.c',
    'secret/inject.c',
    'secret/lease.c',
  'secret/own.c',
    'secret/mask.c',
    'secret/range.c',
    'secret/token.c',
    'tcp.c',
    'tls/certificates.c',
    'tls/greeting.c',
    'tls/intercept.c',
    'tls/trust.c',
    'udp.c',
  ), dependencies: loop_deps),
  dependencies: loop_deps)

gateway_exe = executable('space-gateway', 'main.c', dependencies: gateway_parts_dep)

dialer_dep = declare_dependency(
  link_with: static_library('dialer', files(
    'dialer/api_link.c',
    'dialer/approvals.c',
    'dialer/authorities.c',
    'dialer/dial.c',
    'dialer/dialer.c',
    'dialer/record.c',
    'dialer/requests.c',
    'dialer/resolver.c',
    'dialer/spool.c',
    'dialer/tenant.c',
  ), dependencies: gateway_deps),
  dependencies: gateway_deps)

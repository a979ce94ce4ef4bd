# Debian 12 has no llhttp, only its predecessor.
llhttp_dep = dependency('libllhttp', required: false)
http_deps = [base_dep, dependency('openssl', version: '>=3.0'), cc.find_library('wslay'),
             dependency('zlib'),
             llhttp_dep.found() ? llhttp_dep : cc.find_library('http_parser')]
http_dep = declare_dependency(
  link_with: static_library('http', files(
    'body.c',
    'certificate.c',
    'client.c',
    'head.c',
    'header_line.c',
    'http1.c',
    'inflate.c',
    'message.c',
    'multipart.c',
    'parse.c',
    'proxy.c',
    'server.c',
    'sse.c',
    'tls.c',
    'tunnel.c',
    'websocket.c',
  ), c_args: llhttp_dep.found() ? ['-DHAVE_LLHTTP'] : [], dependencies: http_deps),
  dependencies: http_deps)

cli_sources = files(
  'main.c',
)
cli_deps = [
  http_dep,
  dependency('libcurl'),
]

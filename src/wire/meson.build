wire_sources = files('files.c', 'frame.c', 'link.c', 'process.c', 'service.c', 'share.c')
wire_dep = declare_dependency(
  link_with: static_library('wire', wire_sources, dependencies: host_dep),
  dependencies: host_dep)

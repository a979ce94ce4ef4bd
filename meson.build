project('space', 'c', version: '0.2.0', license: 'Apache-2.0', meson_version: '>=0.61',
        default_options: ['c_std=gnu17', 'warning_level=2', 'buildtype=debugoptimized',
                          'b_pie=true'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DSPACE_VERSION="@0@"'.format(meson.project_version()),
                      '-Wshadow', '-Wformat=2', '-Wvla', '-Wmissing-prototypes',
                      '-Wstrict-prototypes', '-Wno-missing-field-initializers',
                      '-fstack-protector-strong', '-fstack-clash-protection', language: 'c')
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')
src_include = include_directories('src')

# Ubuntu 22.04 has the oldest libraries that we build with. src/compat adds what its headers lack,
# and a strict build elsewhere refuses what its GLib lacks.
if not cc.has_header('sys/pidfd.h')
  add_project_arguments('-isystem', meson.project_source_root() / 'src/compat', language: 'c')
elif get_option('werror')
  add_project_arguments('-DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_72',
                        '-DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_72', language: 'c')
endif

# What all code that runs on the host is built with.
if get_option('sanitize') != ''
  sanitize_args = ['-fsanitize=' + get_option('sanitize'), '-fno-sanitize-recover=all',
                   '-fno-omit-frame-pointer']
  sanitize_deps = []
  if get_option('sanitize') == 'thread'
    subdir('tests/tsan')
  endif
  host_dep = declare_dependency(compile_args: sanitize_args + '-DSPACE_SANITIZED',
                                link_args: sanitize_args, include_directories: src_include,
                                dependencies: sanitize_deps)
else
  host_dep = declare_dependency(
    compile_args: get_option('optimization') == '0' ? [] : ['-D_FORTIFY_SOURCE=2'],
    include_directories: src_include)
endif

# Each folder uses only those above it.
subdir('src/wire')
subdir('src/base')
subdir('src/share')
subdir('src/http')
subdir('src/model')
subdir('src/rpc')
subdir('src/cluster')
subdir('src/agent')
subdir('src/gateway')
subdir('src/store')
subdir('src/control')
subdir('console')
subdir('src/api')
subdir('src/worker')
subdir('src/client')
subdir('src/docker')
subdir('src/cli')
subdir('tests/unit')
subdir('tests/fuzz')

# Declared here so that they are built as build/space and build/space-server. They are installed in
# a folder of their own, where Firecracker can lie beside them.
program_dir = get_option('libexecdir') / 'space'
server_exe = executable('space-server', server_sources, dependencies: server_deps, install: true,
                        install_dir: program_dir)
space_exe = executable('space', cli_sources, dependencies: cli_deps, install: true,
                       install_dir: program_dir, link_args: '-Wl,--gc-sections')
subdir('deploy')

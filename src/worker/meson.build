qemu_preload = shared_module('qemu_preload', 'runtime/qemu_preload.c', name_prefix: '',
                             link_args: ['-s'])

subdir('template/editor')

# Each becomes an EmbeddedFile of that name; see jail/bundle.h.
embedded_programs = {
  'embedded_agent': agent_exe,
  'embedded_gateway': gateway_exe,
  'embedded_share': share_exe,
  'embedded_editor': editor_exe,
  'embedded_qemu_preload': qemu_preload,
}
embedded_sources = []
foreach symbol, program : embedded_programs
  embedded_sources += custom_target(symbol, input: program, output: symbol + '.c',
                                    command: [embed, '@OUTPUT@', symbol, '@INPUT@'])
endforeach

worker_deps = [base_dep, http_dep, model_dep, rpc_dep, share_dep, wire_dep, dependency('libcrypto'),
               dependency('libseccomp'), dependency('libxxhash')]
worker_dep = declare_dependency(
  link_with: static_library('worker', embedded_sources, files(
    'cluster/fence.c',
    'cluster/lease.c',
    'cluster/moving.c',
    'egress/dialer_link.c',
    'egress/gateway.c',
    'egress/sandbox_network.c',
    'housekeeping.c',
    'jail/bundle.c',
    'jail/cgroup.c',
    'jail/jail.c',
    'jail/network.c',
    'jail/syscall_filter.c',
    'node_methods.c',
    'runtime/agent_link.c',
    'runtime/cpu_template.c',
  'runtime/firecracker.c',
    'runtime/firecracker.c',
    'runtime/hardware.c',
    'runtime/machine.c',
    'runtime/private_pages.c',
    'runtime/qemu.c',
    'runtime/vm.c',
    'sandbox/adopt.c',
    'sandbox/capacity.c',
    'sandbox/create.c',
    'sandbox/events.c',
    'sandbox/launch.c',
    'sandbox/lifecycle.c',
    'sandbox/pressure.c',
    'sandbox/progress.c',
    'sandbox/record.c',
    'sandbox/registry.c',
    'sandbox/resize.c',
    'sandbox/sandbox.c',
    'sandbox/save.c',
    'sandbox/trim.c',
    'sandbox_methods.c',
    'settings.c',
    'snapshot/capture.c',
    'snapshot/checksums.c',
    'snapshot/memory.c',
    'snapshot/provenance.c',
    'snapshot/snapshot.c',
    'snapshot/storage.c',
    'state_dir.c',
    'template/base.c',
  'template/debian.c',
    'template/image.c',
    'template/image_methods.c',
    'template/kernel.c',
    'template/setup.c',
    'volume/directory.c',
    'volume/methods.c',
    'volume/mounts.c',
    'volume/server.c',
    'warm/claim.c',
    'warm/pool.c',
    'warm/sizes.c',
    'worker.c',
  ), dependencies: worker_deps),
  dependencies: worker_deps)

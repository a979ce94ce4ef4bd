# Each fuzz_<name>.c becomes a libFuzzer program under `scripts/test fuzz`. In any other build it is
# a unit test, which replays corpus/<name>.
fuzz_targets = {
  'agent': {'deps': [control_dep],
            'replaces': ['guest_close', 'guest_explain', 'guest_open', 'guest_stream']},
  'client': {'deps': [client_dep, network_model_dep],
             'sources': files('project_script.c', '../../src/api/description.c',
                              '../../src/cli/common/egress.c', '../../src/cli/common/env_file.c',
                              '../../src/cli/common/mounts.c', '../../src/cli/common/output.c',
                              '../../src/cli/common/terminal.c', '../../src/cli/common/usage.c',
                              '../../src/worker/runtime/cpu_template.c') + [openapi_parts],
             'replaces': ['client_call', 'client_list', 'client_send', 'g_getenv', 'git_do',
                          'git_line', 'git_run', 'guest_script_run', 'openat64', 'output_note']},
  'dns': {'deps': [gateway_parts_dep, cc.find_library('resolv')]},
  'docker': {'deps': [docker_dep], 'sources': files('tar_script.c'),
             'replaces': ['directory_make', 'file_exists', 'http_read', 'realpath', 'spool_new',
                          'spool_upload', 'spool_write']},
  'dockerfile': {'deps': [template_model_dep]},
  'download': {'deps': [http_dep, tar_dep, template_model_dep],
               'sources': files('tar_script.c', '../../src/api/ports/cdp.c',
                                '../../src/api/ports/cookie.c', '../../src/api/ports/local_host.c',
                                '../../src/client/copy.c', '../../src/client/unpack.c',
                                '../../src/client/template/image_archive.c',
                                '../../src/client/template/spool.c',
                                '../../src/control/builds/registry.c'),
               'replaces': ['file_write_all', 'mkdirat', 'openat64', 'renameat', 'symlinkat']},
  'editor': {'deps': [editor_parts_dep], 'sources': files('tar_script.c'),
             'replaces': ['disk_count_entry']},
  'greeting': {'deps': [gateway_parts_dep]},
  'http': {'deps': [gateway_parts_dep]},
  'http2': {'deps': [gateway_parts_dep]},
  'policy': {'deps': [model_dep, network_model_dep]},
  'request': {'deps': [network_model_dep]},
  'rpc': {'deps': [dialer_dep], 'sources': files('../../src/api/e2b/envd/connect.c')},
  'secret': {'deps': [gateway_parts_dep, cluster_dep],
             'replaces': ['audit_record', 'audit_record_passing', 'bucket_configure',
                          'bucket_settings', 'curl_easy_getinfo', 'curl_easy_perform',
                          'curl_easy_setopt', 'file_read', 'flow_event',
                          'g_compute_checksum_for_string', 'lease_get', 'lease_unref', 'log_write',
                          'thread_start']},
  'share': {'deps': [share_dep], 'replaces': ['fallocate64']},
  'snapshot': {'deps': [worker_dep, cluster_dep],
               'replaces': ['bucket_data_key', 'bucket_get', 'file_read', 'file_read_json', 'ioctl',
                            'state_dir']},
  'upload': {'deps': [http_dep, tar_dep]},
  'websocket': {'deps': [gateway_parts_dep], 'replaces': ['random_bytes']},
}

is_fuzzing = get_option('sanitize').contains('fuzzer-no-link')
fuzz_lib = static_library('fuzz', 'fuzz.c', is_fuzzing ? [] : 'replay.c', dependencies: base_dep,
                          build_by_default: false)

foreach name, target : fuzz_targets
  link_args = is_fuzzing ? ['-fsanitize=fuzzer'] : []
  foreach function : target.get('replaces', [])
    link_args += '-Wl,--wrap=' + function
  endforeach
  program = executable('fuzz_' + name, 'fuzz_@0@.c'.format(name), target.get('sources', []),
                       dependencies: target['deps'], link_whole: fuzz_lib, link_args: link_args,
                       build_by_default: false)
  if not is_fuzzing
    test('fuzz_' + name, program, args: meson.current_source_dir() / 'corpus' / name, timeout: 120)
  endif
endforeach

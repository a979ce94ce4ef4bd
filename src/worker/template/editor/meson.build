editor_deps = [base_dep, template_model_dep, dependency('ext2fs'), dependency('com_err'), dependency('libarchive')]
editor_parts_dep = declare_dependency(
  link_with: static_library('editor_parts', files(
    'copy.c',
    'disk.c',
    'node.c',
    'path.c',
    'selection.c',
    'survey.c',
    'unpack.c',
  ), dependencies: editor_deps),
  dependencies: editor_deps)
editor_exe = executable('space-disk-editor', files('main.c', 'reply.c'),
                        dependencies: editor_parts_dep)

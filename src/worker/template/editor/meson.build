editor_exe = executable('space-disk-editor', files(
  'copy.c',
  'disk.c',
  'main.c',
  'node.c',
  'owner.c',
  'path.c',
  'reply.c',
  'survey.c',
  'unpack.c',
), dependencies: [base_dep, dependency('ext2fs'), dependency('com_err'), dependency('libarchive')])

client_deps = [http_dep, model_dep, tar_dep, share_dep]
project_files = custom_target('project', output: 'project_files.c', input: 'project/guest.sh',
                              command: [embed, '@OUTPUT@', 'project_files', '@INPUT@'])
client_dep = declare_dependency(
  link_with: static_library('client', files(
    'attach_socket.c',
    'client.c',
    'copy.c',
    'copy_in.c',
    'copy_out.c',
    'endpoint.c',
    'folder.c',
    'names.c',
    'operation.c',
    'project/branch.c',
    'project/changeset.c',
    'project/files.c',
    'project/git.c',
    'project/guest.c',
    'project/hazards.c',
    'project/project.c',
    'project/repository.c',
    'project/send.c',
    'project/working_tree.c',
    'transport.c',
    'unpack.c',
  ), project_files, dependencies: client_deps),
  dependencies: client_deps)

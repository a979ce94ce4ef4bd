template_model_dep = declare_dependency(
  link_with: static_library('template_model', files(
    'config_step.c',
    'dockerfile.c',
    'dockerignore.c',
    'file_mode.c',
    'image_config.c',
    'image_reference.c',
    'instructions.c',
    'manifest.c',
    'plan.c',
    'recipe.c',
    'run_mount.c',
    'survey.c',
    'words.c',
  ), dependencies: model_dep),
  dependencies: model_dep)

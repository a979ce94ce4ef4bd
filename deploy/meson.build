# What `meson install` and the .deb put beside the program.
bindir = get_option('prefix') / 'bin'
datadir = get_option('datadir')

# Relative, since meson 0.61 looks for an absolute target outside DESTDIR.
install_symlink('space', install_dir: bindir,
                pointing_to: '..' / program_dir / 'space')
configure_file(input: 'systemd/space.service.in', output: 'space.service',
               configuration: {'bindir': bindir}, install_dir: 'lib/systemd/system')
meson.add_install_script('install-config', files('space.conf'))

custom_target(output: 'space.1', input: 'man/space.1.in', capture: true,
              command: [find_program('man/make_page.py'), '@INPUT@', space_exe],
              depends: server_exe,
              install: true, install_dir: get_option('mandir') / 'man1')
install_data('completions/space.bash', rename: 'space',
             install_dir: datadir / 'bash-completion/completions')
install_data('completions/space.zsh', rename: '_space',
             install_dir: datadir / (get_option('prefix') == '/usr' ? 'zsh/vendor-completions'
                                                                    : 'zsh/site-functions'))
install_data('completions/space.fish', install_dir: datadir / 'fish/vendor_completions.d')
install_subdir('../docs', strip_directory: true, install_dir: datadir / 'doc/space')

# For the portable archive.
executable('launcher', 'launcher.c', include_directories: src_include, link_args: ['-static', '-s'],
           override_options: ['b_pie=false', 'b_sanitize=none', 'b_coverage=false'])

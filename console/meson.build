# The packages go into the build folder, so that building leaves the source tree alone.
console_packages = custom_target('console-packages', output: 'packages.stamp',
                                 input: ['package.json', 'package-lock.json'],
                                 command: [find_program('install-packages.sh'), '@OUTPUT@', '@INPUT@'])

console_bundle = custom_target('console-bundle', output: ['main.js', 'main.css'],
                               depends: console_packages, depfile: 'main.d',
                               command: [find_program('node'), files('bundle.js'), '@OUTDIR@'])

console_files = custom_target('console-files', output: 'console_files.c',
                              input: [console_bundle, 'index.html', 'icon.svg', 'llms.txt'],
                              command: [embed, '@OUTPUT@', 'console_files', '@INPUT@'])

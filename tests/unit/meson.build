# One program for each tests/unit/<area>/test_<name>.c; each area lists its own.
cmocka_dep = dependency('cmocka')
unit_deps = [cmocka_dep, declare_dependency(include_directories: '.')]
unit_tests = {}

subdir('base')
subdir('cluster')
subdir('control')
subdir('docker')
subdir('gateway')
subdir('http')
subdir('properties')
subdir('share')
subdir('template')
subdir('wire')
subdir('worker')

foreach name, unit : unit_tests
  test(name, executable('test_' + name, unit['sources'], dependencies: unit_deps + unit['deps'],
                        build_by_default: false), timeout: 120)
endforeach

http_deps = [base_dep, dependency('openssl', version: '>=3.0'), cc.find_library('wslay')]
http_dep = declare_dependency(dependencies: http_deps)

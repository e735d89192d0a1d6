# The address sanitizer trips over a cancelled thread's stale stack when it takes down its own signal stack.
rdmashim_host_tests(shim_tests FOLDERS explain fallbacks PROPERTIES ENVIRONMENT ASAN_OPTIONS=use_sigaltstack=0)
add_dependencies(shim_tests examples)

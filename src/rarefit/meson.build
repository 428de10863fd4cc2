subdir('_kernels')

cython_api = py.extension_module(
  'cython_api',
  custom_target(
    input: 'cython_api.pyx',
    output: 'cython_api.c',
    depfile: 'cython_api.c.dep',
    command: cython + ['@INPUT@', '-o', '@OUTPUT@'],
  ),
  c_args: c_args,
  dependencies: [headers, libm],
  install: true,
  subdir: 'rarefit',
)

project(
  'rarefit', 'c', 'cython',
  license: 'BSD-3-Clause',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

# Exclusions take no patterns, so each package's bytecode cache is named. _kernels installs its own files.
excluded = ['_kernels', '__pycache__']
foreach package : ['common', 'diagnostics', 'diagnostics/checks', 'exact', 'formula', 'inference', 'models', 'plot',
  'prediction', 'remedies', 'reporting', 'scanning', 'tables']
  excluded += package / '__pycache__'
endforeach
subdir('src/rarefit')
install_subdir(
  'src/rarefit', install_dir: py.get_install_dir(), exclude_directories: excluded,
  exclude_files: ['meson.build', 'cython_api.pyx', import('fs').name(cython_api.full_path())],
)

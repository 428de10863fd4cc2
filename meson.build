project(
  'rarefit', 'c', 'cython',
  license: 'BSD-3-Clause',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

install_subdir(
  'src/rarefit',
  install_dir: py.get_install_dir(),
  exclude_directories: ['_kernels'],
)
subdir('src/rarefit/_kernels')

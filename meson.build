project(
  'rarefit', 'c', 'cython',
  license: 'BSD-3-Clause',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

subdir('src/rarefit')

# Everything but the kernels' sources and bytecode is installed. Exclusions take no patterns, so Python lists them.
listing = '''
from pathlib import Path
for path in Path("src/rarefit").rglob("*"):
    if path.is_dir() or path.suffix in (".pyx", ".h", ".build", ".so") or path.match("_kernels/*/*.pxd"):
        print((path / "__pycache__" if path.is_dir() else path).relative_to("src/rarefit").as_posix())
'''
excluded = run_command(py, '-c', listing, check: true).stdout().split() + '__pycache__'
install_subdir('src/rarefit', install_dir: py.get_install_dir(), exclude_directories: excluded, exclude_files: excluded)

project('downstream', 'c', 'cython')

py = import('python').find_installation(pure: false)
site = run_command(py, '-c', 'import pathlib, rarefit; print(pathlib.Path(rarefit.__file__).parents[1])', check: true)
py.extension_module('downstream', 'downstream.pyx', cython_args: ['-I', site.stdout().strip()], install: true)

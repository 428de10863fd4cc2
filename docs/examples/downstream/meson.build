project('downstream', 'c', 'cython')

py = import('python').find_installation(pure: false)
site = run_command(py, '-c', 'import rarefit, os; print(os.path.dirname(rarefit.__path__[0]))', check: true)
py.extension_module('downstream', 'downstream.pyx', cython_args: ['-I', site.stdout().strip()], install: true)

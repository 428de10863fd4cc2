# Modules that use `vec` are compiled once per instruction set. Each is listed after the modules that it cimports,
# the order in which __init__.py binds one set at import.
fs = import('fs')
vector_modules = fs.read('vector_modules.txt').split()
scalar_modules = [
  'core/cpu', 'core/likelihood', 'core/sparse_rows', 'core/streams', 'core/workspace',
  'penalties/multistart', 'penalties/soft',
  'random/cone', 'random/covariance', 'random/covariance_search', 'random/hierarchy', 'random/multilevel',
  'random/tau_search',
  'resampling/first_step', 'resampling/likelihood_ratio', 'resampling/prepared', 'resampling/replicates',
  'resampling/samplers',
  'scan/calibration', 'scan/dense', 'scan/variants',
  'scan/calls',
  'solve/fitter', 'solve/newton', 'solve/profile', 'solve/search', 'solve/walk',
  'tables/hypergeometric', 'tables/network', 'tables/nodes', 'tables/random_tables', 'tables/risks',
  'tables/sums', 'tables/swaps',
]

levels = {'baseline': []}
avx2 = ['-mavx2', '-mfma']
avx512 = avx2 + ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mavx512bw']
c_args = ['-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION', '-DCYTHON_CLINE_IN_TRACEBACK=0']
c_args += '-D_USE_MATH_DEFINES'  # M_PI, on Windows.
c_args += cc.get_supported_arguments('-fno-math-errno', '-fno-trapping-math', '-ffp-contract=fast')
# Most loops that clear or copy are too short to repay a call to memset or memcpy.
c_args += cc.get_supported_arguments('-fno-tree-loop-distribute-patterns')
# The links' terms are long, but only when inlined do they lose the parts that a loop leaves unused.
more_inlining = cc.get_supported_arguments('-finline-limit=4000')

if cc.compiles('typedef double v __attribute__((vector_size(16), aligned(8), may_alias));', name: 'vector types')
  c_args += '-DRAREFIT_VECTORS'
  # MinGW cannot align the stack for wide registers.
  if (host_machine.cpu_family() == 'x86_64' and host_machine.system() != 'windows'
      and cc.has_multi_arguments(avx512)
      and cc.links('int main(void) { return __builtin_cpu_supports("avx512bw"); }', name: 'CPU detection'))
    c_args += '-DRAREFIT_DISPATCH'
    levels += {'avx2': avx2, 'avx512': avx512}
  endif
endif
if cc.has_type('unsigned __int128')
  c_args += '-DRAREFIT_INT128'
endif

bounds = 'False'
if get_option('sanitize')
  bounds = 'True'
  sanitizers = ['-fsanitize=address,undefined,float-cast-overflow', '-fno-sanitize-recover=all']
  add_project_arguments(sanitizers, '-DRAREFIT_SANITIZE', '-g1', '-fno-wrapv', language: 'c')
  add_project_link_arguments(sanitizers, language: 'c')
  more_inlining = []
  if 'avx512' in levels and cc.run('int main(void) { return !__builtin_cpu_supports("avx512bw"); }').returncode() != 0
    levels = {'baseline': [], 'avx2': avx2}  # This build never leaves the machine.
  endif
endif

numpy_include = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip()
headers = declare_dependency(compile_args: '-I' + numpy_include, include_directories: 'core')
npyrandom = [
  cc.find_library('npyrandom', dirs: numpy_include / '../../random/lib'),
  cc.find_library('npymath', dirs: numpy_include / '../lib'),
  cc.find_library('ucrt', required: false),  # They need it on Windows, and not every MinGW links to it.
]
libm = cc.find_library('m', required: false)

cython = [
  meson.get_compiler('cython').cmd_array(), '-3', '--depfile', '-I', meson.project_source_root() / 'src',
  '-X', f'cdivision=True,boundscheck=@bounds@,wraparound=False,auto_pickle=False,autotestdict=False,binding=False',
  '-X', 'freethreading_compatible=True',
]

foreach path : vector_modules + scalar_modules
  name = fs.name(path)
  source = custom_target(
    input: path + '.pyx',
    output: name + '.c',
    depfile: name + '.c.dep',
    command: cython + ['@INPUT@', '-o', '@OUTPUT@'],
  )
  foreach level, flags : path in vector_modules ? levels : {'': []}
    target = level == '' ? name : name + '_' + level
    py.extension_module(
      target, source,
      c_args: [c_args, flags, name == 'cumulative' ? more_inlining : [], f'-DPyInit_@name@=PyInit_@target@'],
      dependencies: [headers, libm] + (name == 'streams' ? npyrandom : []),
      install: true,
      subdir: 'rarefit/_kernels' / fs.parent(path),
    )
  endforeach
endforeach

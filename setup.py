import os

from Cython.Build import cythonize
from setuptools import Extension, setup

# No fused multiply-add and no reassociation: the bits must not depend on the compiler's choices.
FLAGS = ["-O3", "-ffp-contract=off", "-g0", "-Wno-psabi"]

setup(
    options={"build_ext": {"parallel": os.cpu_count()}},
    ext_modules=cythonize(
        Extension(
            "*",
            ["mpi_minimax/**/*.pyx"],
            extra_compile_args=FLAGS,
        ),
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
        },
    ),
)

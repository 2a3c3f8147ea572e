# shellcheck shell=bash
# What the shell examples take for granted. The README's C example is there already, as app.c.

# The plug-ins take minutes to build, and have steps of their own.
cmake -B build -DTOTE_CUDA=OFF -DTOTE_HIP=OFF

cmake --build build --parallel "$(nproc)" --target movielens
build/bin/movielens path/to/ml-latest-small --epochs 1 --output .

echo 'import importlib.util; assert importlib.util.find_spec("fbgemm_gpu")' >script.py

# shellcheck shell=bash disable=SC2154 # test/run sets $folder and $scratch
# Installs Tote, moves the installed tree, and uses it from outside the source tree.

links_with_cmake() {
  tote_quietly cmake -S "$scratch/user" -B "$scratch/user/build" "-DCMAKE_PREFIX_PATH=$prefix"
  grep -F "Tote_DIR:PATH=$prefix/" "$scratch/user/build/CMakeCache.txt" >/dev/null
  tote_quietly cmake --build "$scratch/user/build"
  "$scratch/user/build/from_c"
  "$scratch/user/build/from_cpp"
}

# links_with_pkg_config COMPILER STANDARD SOURCE
links_with_pkg_config() {
  local compiler flags
  read -ra compiler <<<"$1"
  flags=$(PKG_CONFIG_LIBDIR=$libraries/pkgconfig pkg-config --cflags --libs tote)
  # xargs undoes pkg-config's quoting of spaces.
  xargs "${compiler[@]}" "-std=$2" -Wall -Wextra -Wpedantic -Werror "$scratch/user/$3" \
    -o "$scratch/program" <<<"$flags"
  LD_LIBRARY_PATH=$libraries "$scratch/program"
}

# runs_installed PROGRAM [ARG...]
runs_installed() {
  unset LD_LIBRARY_PATH
  ldd "$prefix/bin/$1" | grep -F "=> $prefix/" >/dev/null
  tote_quietly "$prefix/bin/$1" "${@:2}"
}

exports_the_api() {
  diff <(python3 -B "$tote_root/scripts/headers.py" "$prefix/include" | sort) \
    <(nm --dynamic --defined-only "$libraries/libtote.so" | awk '{ print $3 }' | sort)
}

needs_only_libc_and_openmp() {
  local needed
  needed=$(readelf --dynamic "$libraries/libtote.so" | grep -oP '\(NEEDED\).*\[\K[^]]+')
  # Before glibc 2.34, libdl and libpthread were separate parts of libc.
  ! grep -vE '^(lib(c|m|dl|pthread|gomp|omp)\.so|ld-linux)' <<<"$needed"
}

step install plain "an installed copy, used from outside the tree"
needs_install() {
  want_test_libraries
  tote_want g++ tote_compiles "${CXX:-c++}" c++ cstdio
}
run_install() {
  build_cpu release
  tote_quietly cmake --install "$folder" --prefix "$scratch/installed"
  prefix="$scratch/moved here"
  mv "$scratch/installed" "$prefix"
  libraries=$(dirname -- "$(find "$prefix" -name libtote.so)")
  cp -r test/install "$scratch/user"

  check "C and C++ link with find_package" links_with_cmake
  check "C links with pkg-config" links_with_pkg_config "${CC:-cc}" c99 from_c.c
  check "C++ links with pkg-config" links_with_pkg_config "${CXX:-c++}" c++11 from_cpp.cpp
  check "the tote command runs on the library beside it" runs_installed tote self-test
  check "the benchmark runs on the library beside it" runs_installed \
    split_table_batched_embeddings --num-tables 2 --num-embeddings 1000 --batch-size 16 --iters 2
  check "libtote exports the headers' functions and nothing else" exports_the_api
  check "libtote needs only libc, libm and OpenMP" needs_only_libc_and_openmp
}

# shellcheck shell=bash disable=SC2154
# The cases of scripts/check-install that try the wheel of scripts/build-wheel.

# The limit on the time from starting pip to having both tallies.
SECONDS_TO_TALLY=30
NOT_ROOT_ID=4242

conda_create() {
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || die "install micromamba, mamba or conda"
  "$conda" create --quiet --yes --prefix "$PWD/$1" --override-channels --channel conda-forge "${@:2}" >/dev/null
}

# Sets `wheel`. One run of check-install builds it once.
get_wheel() {
  [[ -e $work/dist ]] || "$python" "$checkout/scripts/build-wheel" --out "$work/dist"
  wheel=$(echo "$work"/dist/*manylinux_2_28*.whl)
}

check_contents() {
  "$python" -m zipfile --extract "$wheel" unpacked
  local info=(unpacked/*.dist-info) part newest
  ! find unpacked | grep -E '/native/|\.c$' || die "the wheel holds C sources"
  for part in "$checkout"/thapi_py/{reader,views/timeline}/*.pyi "$checkout/thapi_py/py.typed"; do
    [[ -e unpacked/${part#"$checkout"/} ]] || die "the wheel lacks ${part#"$checkout"/}"
  done
  expect 0 'Tag: cp311-abi3-manylinux_2_28_x86_64' cat "$info/WHEEL"
  expect 0 '^License-Expression: BSD-3-Clause AND .*GPL-2.0-only' cat "$info/METADATA"
  tar -tf "$work"/dist/*-wheel-sources.tar >sources
  expect 0 '/thapi_py-.*\.tar\.gz$' cat sources
  expect 0 '\.patch$' cat sources
  for part in lttng-tools lttng-ust liburcu libunwind libxml2 popt; do
    expect 0 "^$part [0-9.]+$" cat "$info/licenses/NOTICES"
    expect 0 Copyright cat "$info/licenses/bundled/$part/debian/copyright"
    expect 0 "/$part/.*\.orig\.tar" cat sources
  done

  find unpacked -type f \( -name '*.so*' -o -name 'lttng*' \) -exec readelf --wide --dynamic --dyn-syms {} + >elf
  newest=$(grep -oE 'GLIBC_[0-9.]+' elf | sort -uV | tail -n 1)
  [[ $(printf '%s\n' "$newest" GLIBC_2.28 | sort -V | tail -n 1) == GLIBC_2.28 ]] || die "the wheel needs $newest"
  ! grep -E 'NEEDED.*-[0-9a-f]{8}\.so' elf || die "auditwheel has renamed a library"
  ! grep -E 'R(UN)?PATH' elf | grep -vE '\[\$ORIGIN[./a-z]*\]' || die "a run path leads out of the wheel"
}

# Runs a command as an ordinary user, in a root that has only glibc 2.28, the packages in `system`, and `home`.
on_old_system() {
  local glibc=$PWD/glibc/x86_64-conda-linux-gnu/sysroot user=()
  ((EUID)) || user=(setpriv --reuid=$NOT_ROOT_ID --regid=$NOT_ROOT_ID --clear-groups)
  "${user[@]}" glibc/bin/bwrap --die-with-parent --unshare-net --clearenv --dev /dev --proc /proc --ro-bind /sys /sys \
    --tmpfs /tmp --ro-bind "$glibc/lib64" /lib64 --symlink /lib64 /usr/lib64 \
    --ro-bind "$PWD/system" "$PWD/system" --symlink "$PWD/system/bin" /bin --symlink /bin /usr/bin \
    --ro-bind "$PWD/newest" "$PWD/newest" --ro-bind "$PWD/etc" /etc --bind "$PWD/home" /home --chdir /home \
    --setenv HOME /home --setenv PATH "/home/env/bin:$PWD/system/bin" -- "$@"
}

make_old_system() {
  conda_create glibc sysroot_linux-64=2.28 bubblewrap
  CONDA_OVERRIDE_GLIBC=2.28 conda_create system bash coreutils python=3.11 pip pipx uv pocl-cpu ocl-icd mpich
  CONDA_OVERRIDE_GLIBC=2.28 conda_create newest python=3.14 libstdcxx # which manylinux takes for granted
  ln -sf bash system/bin/sh
  mkdir -p etc home/cache
  echo "user:x:$((EUID ? EUID : NOT_ROOT_ID)):$NOT_ROOT_ID::/home:/bin/sh" >etc/passwd
  echo "127.0.0.1 localhost $(hostname)" >etc/hosts

  local compiler=("$checkout"/build/wheel/toolchain/prefix/bin/*-gnu-gcc -O1 -g -D_GNU_SOURCE -pthread
    -include sys/syscall.h '-Dgettid()=(int)syscall(SYS_gettid)')
  local libraries=("-I$PWD/system/include" "-L$PWD/system/lib" "-Wl,-rpath,$PWD/system/lib") name version
  "${compiler[@]}" "${libraries[@]}" -o home/saxpy "$checkout/fixtures/opencl/saxpy.c" -lOpenCL
  "${compiler[@]}" "${libraries[@]}" -o home/broadcast "$checkout/fixtures/mpi/broadcast.c" -lmpi
  local cuda=("${compiler[@]}" -I"$checkout/thapi_py/include" -isystem "$checkout"/.venv/lib/*/site-packages/nvidia/cu13/include)
  "${cuda[@]}" -shared -fPIC -Wl,-soname,libcuda.so.1,-Bsymbolic-functions -o home/libcuda.so.1 \
    "$checkout"/fixtures/cuda/driver/*.c -ldl
  "${cuda[@]}" -o home/launches "$checkout/fixtures/cuda/names.c" home/libcuda.so.1 -Wl,-rpath,/home -ldl
  # Programs that meet what the dynamic linker did otherwise before 2.36.
  for name in habits host old_spawn; do
    "${compiler[@]}" "${libraries[@]}" -D_Fork=fork -o home/$name "$checkout/fixtures/process/$name.c" -lOpenCL -ldl
  done
  "${compiler[@]}" -shared -fPIC -Wl,-z,now -o home/resolver.so "$checkout/fixtures/process/resolver.c" -ldl
  echo 'echo the script ran' >home/script
  chmod +x home/script
  for version in 3.11 3.14; do
    "$python" -m pip download --quiet --quiet --only-binary :all: --python-version $version --dest home/cache \
      --platform=manylinux_2_{28,27,24,17}_x86_64 --platform=manylinux2014_x86_64 "$wheel" pip # pipx installs one
  done
  chmod a+rX "$work"
  ((EUID)) || chown -R $NOT_ROOT_ID:$NOT_ROOT_ID home

  expect 0 '^glibc 2\.28$' on_old_system python -c 'import os; print(os.confstr("CS_GNU_LIBC_VERSION"))'
  expect 0 '^[1-9]' on_old_system id -u
  expect 0 '^no compiler$' on_old_system sh -c 'command -v cc gcc clang || echo no compiler'
  [[ -z $(find system glibc -name '*lttng*' -o -name '*babeltrace*') ]] || die "the old system has LTTng or babeltrace2"
}

# The programs fix these counts.
SAXPY_ROW='^ *saxpy \|[^|]*\|[^|]*\| +100 \|'
BROADCAST_ROW='^ *MPI_Bcast \|[^|]*\|[^|]*\| +2 \|'

check_wheel() {
  get_wheel
  check_contents
  make_old_system
  local cache=(--no-index --find-links cache) own=cache/${wheel##*/} began installed took

  on_old_system python -m venv env
  began=${EPOCHREALTIME//[!0-9]/}
  on_old_system pip install --quiet "${cache[@]}" "$own"
  installed=$(((${EPOCHREALTIME//[!0-9]/} - began) / 1000))
  expect 0 "$SAXPY_ROW" on_old_system iprof --trace-output trace -- ./saxpy
  cat output >shown
  expect 0 "$BROADCAST_ROW" on_old_system mpiexec -n 2 iprof -- ./broadcast
  took=$(((${EPOCHREALTIME//[!0-9]/} - began) / 1000))
  cat output >>shown
  cat shown
  ! grep '^iprof: ' shown || die "a recording gave a warning"
  echo "check-install: on glibc 2.28 and without root, both tallies came $took ms after pip began; pip took $installed ms"
  ((took <= 1000 * SECONDS_TO_TALLY)) || die "that is over $SECONDS_TO_TALLY s"

  expect 0 "$SAXPY_ROW" on_old_system iprof -r trace
  expect 0 clEnqueueNDRangeKernel_entry on_old_system iprof -t -r trace
  expect 0 . on_old_system sh -c 'iprof -l timeline -r trace && test -s timeline'
  expect 0 'wrote report.html' on_old_system thapi report -o report.html trace
  expect 0 'clEnqueueNDRangeKernel.*saxpy\.c:[0-9]+' on_old_system iprof --by-site --cpu-samples -- ./saxpy
  printed '^CPU samples'
  expect 0 '^ *twice \|[^|]*\|[^|]*\| +2 \|' on_old_system iprof -b cuda --device-timer events -- ./launches once twice
  printed '^Device profiling'
  expect 0 '^ *clRetainContext \|[^|]*\|[^|]*\| +7 \|' on_old_system iprof -- ./habits reads_r_debug
  expect 0 '^42$' on_old_system iprof -- ./host now:./resolver.so run
  expect 0 '^the script ran$' on_old_system iprof -- ./old_spawn ./script
  expect 0 'lttng-sessiond +found +/home/env/.* 2\.13\.[0-9]+$' on_old_system thapi doctor

  expect 0 iprof on_old_system env PIP_NO_INDEX=1 PIP_FIND_LINKS=/home/cache pipx install "/home/$own"
  expect 0 "$SAXPY_ROW" on_old_system .local/bin/iprof -- ./saxpy
  on_old_system env UV_TOOL_BIN_DIR=/home/uv uv tool install --quiet --python "$PWD/newest/bin/python" "${cache[@]}" "$own"
  expect 0 'saxpy at .*saxpy\.c:[0-9]+.* 100 \|' on_old_system uv/iprof --by-site -- ./saxpy
  expect 0 "$BROADCAST_ROW" on_old_system mpiexec -n 2 uv/iprof -- ./broadcast
}

# Records fixtures/launcher/own_lttng.c inside a session of the user's own. Prints our tally, and that session's count.
inside_own_session() {
  local user=()
  # Root's daemon would serve the machine. No real user has this id, and so none owns LTTng's files for it.
  ((EUID)) || user=(unshare --user --map-user=65533 --map-group=65533)
  rm -rf own && mkdir own
  LTTNG_HOME=$PWD/own "${user[@]}" bash -ec '
    lttng-sessiond --no-kernel --daemonize
    trap "kill $(cat own/.lttng/lttng-sessiond.pid)" EXIT
    { lttng create own --output own/trace && lttng enable-event --userspace --all && lttng start; } >/dev/null
    env/bin/iprof --trace-output own/ours -- "$@"
    lttng destroy >/dev/null
    babeltrace2 own/trace >own/events
    echo "own events: $(grep -c lttng_ust_tracef own/events), of iprof: $(grep -c lttng_ust_opencl own/events)"' - "$@"
}

# This machine has an LTTng of its own, which the wheel must neither use nor disturb.
check_beside-lttng() {
  get_wheel
  install "$wheel"
  local source=$checkout/fixtures/launcher/own_lttng.c row='^ *clGetPlatformIDs \|[^|]*\|[^|]*\| +20 \|' program
  cc -shared -fPIC -DLIBRARY -o libown.so "$source" -llttng-ust
  cc -o late "$source" -lOpenCL
  cc -o linked "$source" -lOpenCL -Wl,--no-as-needed ./libown.so -llttng-ust-fork
  for program in linked late; do
    expect 0 "$row" inside_own_session ./$program ./libown.so
    printed '^own events: 10, of iprof: 0$'
  done

  # Another ABI, whose symbols and sockets clash with those of 2.13.
  conda_create old lttng-ust=2.10 liburcu=0.12
  cc -shared -fPIC -DLIBRARY -Iold/include -o libold.so "$source" -Lold/lib "-Wl,-rpath,$PWD/old/lib" -llttng-ust
  expect 0 'liblttng-ust\.so\.0' readelf --dynamic libold.so
  cc -o linked "$source" -lOpenCL -Wl,--no-as-needed ./libold.so
  for program in linked late; do
    expect 0 "$row" env/bin/iprof -- ./$program ./libold.so
    ! grep -iE '^iprof: |lttng' output || die "LTTng 2.10 in the program gave a warning"
  done

  LTTNG_UST_DEBUG=1 expect 0 '^unset$' env/bin/iprof -- env -u LTTNG_UST_DEBUG sh -c 'echo ${LTTNG_UST_DEBUG-unset}'
  expect 0 'clGetDeviceInfo \|' timeout 60 "$checkout/.venv/bin/iprof" -- env/bin/iprof -- clinfo

  # As after `module load` of an LTTng that does not suit the tracers.
  mkdir module
  for program in lttng lttng-sessiond lttng-consumerd liblttng-{ust,ust-common,ust-tracepoint}.so.1 liblttng-ctl.so.0; do
    cp /bin/false module/$program
  done
  PATH=$PWD/module:$PATH LD_LIBRARY_PATH=$PWD/module LTTNG_CONSUMERD64_BIN=$PWD/module/lttng-consumerd \
    LTTNG_UST_REGISTER_TIMEOUT=0 LTTNG_UST_CLOCK_PLUGIN=/bin/false expect 0 'clGetDeviceInfo \|' env/bin/iprof -- clinfo

  # As in Docker, where root's daemon becomes a user who cannot enter root's folders.
  if ((EUID == 0)); then
    cc -o without_namespaces "$checkout/fixtures/launcher/without_namespaces.c"
    chmod 700 .
    expect 0 'clGetDeviceInfo \|' ./without_namespaces env/bin/iprof -- clinfo
  fi
}

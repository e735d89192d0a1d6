# shellcheck shell=bash disable=SC2154 # $scratch comes from the caller.
# Builds the software iWARP driver, which Debian's kernels leave out. Needs apt.sh, with the kernel's suite open.

# unpack_headers SERIES RELEASE VERSION FOLDER
unpack_headers() {
  local package
  for package in "linux-headers-$2" "linux-headers-${2%-amd64}-common" "linux-kbuild-$1"; do
    unpack_package "$package=$3" "$4"
  done
  # This one-line Makefile includes the common one by its installed path.
  echo "include ../linux-headers-${2%-amd64}-common/Makefile" >"$4/usr/src/linux-headers-$2/Makefile"
}

# unpack_siw_source SERIES VERSION FOLDER
unpack_siw_source() {
  unpack_package "linux-source-$1=$2" "$scratch/source"
  mkdir -p "$3"
  tar -x --no-same-owner -f "$scratch/source/usr/src/linux-source-$1.tar.xz" -C "$3" --strip-components=5 \
    "linux-source-$1/drivers/infiniband/sw/siw"
}

# build_siw SERIES RELEASE OUTPUT_FOLDER
build_siw() (
  local series=$1 release=$2 version work
  # The signed image has the source's version, and the suite may serve several.
  version=$(package_field "linux-image-$release" Version)
  say "building siw from the source of $version"
  # Kbuild cannot work under a path with spaces, which the cache may have.
  work=$(mktemp -d /tmp/rdmashim-siw.XXXXXX)
  trap 'rm -rf "$work"' EXIT
  unpack_headers "$series" "$release" "$version" "$work"
  unpack_siw_source "$series" "$version" "$work/siw"
  quietly env -i PATH=/usr/bin:/bin make -j "$(nproc)" -C "$work/usr/src/linux-headers-$release" M="$work/siw" \
    CONFIG_RDMA_SIW=m modules || die "cannot build siw"
  strip --strip-debug -o "$3/siw.ko" "$work/siw/siw.ko"
)

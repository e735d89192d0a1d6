# shellcheck shell=bash disable=SC2034
# The values on each axis of the matrix, and where each comes from. A cell is named KERNEL+RDMA_CORE+DRIVER.

standard_kernels=(5.10 6.1 6.12 6.18 newest)
backports_suite=trixie-backports
declare -A stable_suite_of_kernel=([5.10]=bullseye [6.1]=bookworm [6.12]=trixie)
newest_stable_kernel=6.12

rdma_cores=(28 33 44 56 newest)
default_rdma_core=44
# Debian's later builds need a newer glibc than bookworm's, and it no longer serves the earlier ones.
declare -A source_of_rdma_core=([28]=conda-forge [33]=bullseye [44]=bookworm [56]=conda-forge [newest]=conda-forge)

drivers=(rxe siw)
# siw is compiled here, which takes the compiler and glibc that the kernel's own suite has.
siw_kernel=6.1

# Touches every kernel, release and driver without paying for every combination.
cross_section=("${standard_kernels[@]/%/+44+rxe}" 5.10+33+rxe 6.1+28+rxe 6.12+56+rxe newest+newest+rxe 6.1+44+siw)

all_cells=()
for release in "${rdma_cores[@]}"; do
  all_cells+=("${standard_kernels[@]/%/+$release+rxe}")
  all_cells+=("$siw_kernel+$release+siw")
done

suite_of_kernel() { echo "${stable_suite_of_kernel[$1]:-$backports_suite}"; }

could_be_in_backports() {
  [[ $1 =~ ^[0-9]+\.[0-9]+$ ]] && printf '%s\n' "$newest_stable_kernel" "$1" | sort -VCu
}

# shellcheck shell=sh
command -v perf >/dev/null || { echo 'perf is missing: install linux-perf, or perf' >&2; exit 1; }
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
trap 'exit 1' TERM HUP PIPE
# perf would keep a cache in the home folder.
export HOME="$folder"
perf record --quiet --all-cpus --no-buildid --freq 499 --output "$folder/data" -- \
    sh -c "echo '== started'; exec sleep ${seconds:?}"
echo '== samples'
perf report --input "$folder/data" --stdio --quiet --no-children --field-separator ';' --fields sample,dso,sym

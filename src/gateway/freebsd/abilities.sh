# shellcheck shell=sh
echo '== cpus'; sysctl -n hw.ncpu
for name in net.inet.ipsec.async_crypto net.isr.dispatch net.isr.maxthreads; do
    echo "== $name"; sysctl -n $name
done

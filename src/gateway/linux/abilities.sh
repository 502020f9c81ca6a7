# shellcheck shell=sh
echo '== cpus'; grep -c '^cpu[0-9]' /proc/stat
echo '== online'; cat /sys/devices/system/cpu/online
echo '== kernel'; uname -r
echo '== strongswan'; swanctl --version --daemon | awk '{ print $2 }'
echo '== tracked'; cat /proc/sys/net/netfilter/nf_conntrack_count
echo '== sas'; ip xfrm state count | awk '{ print $3 }'
echo '== tables'; nft list tables && echo works
for module in esp4_offload esp6_offload pcrypt tcrypt nft_flow_offload; do
    echo "== $module"
    if [ -d /sys/module/$module ]; then echo loaded; elif modprobe -nq $module; then echo present; fi
done
echo '== pcrypt instances'; grep -c '^driver *: pcrypt' /proc/crypto
for port; do
    echo "== rings $port"; ethtool -g "$port" | sed -n 's/^RX:[[:space:]]*//p'
    echo "== channels $port"; ethtool -l "$port" | sed -n 's/^Combined:[[:space:]]*//p'
    echo "== gro $port"; ethtool -k "$port" | sed -n 's/^generic-receive-offload: //p'
    echo '== rps'; grep -H . "/sys/class/net/$port"/queues/rx-*/rps_cpus
done

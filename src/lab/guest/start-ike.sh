#!/bin/sh
# Runs one IKE daemon, or none, in a guest. The guests have no service manager to do it.
set -e

wait_for() {
    tries=300
    until "$@" >/dev/null 2>&1; do
        tries=$((tries - 1))
        if [ $tries = 0 ]; then
            echo "start-ike: gave up waiting for: $*; see /var/log/ike.log" >&2
            exit 1
        fi
        sleep 0.2
    done
}

case ${1-} in
libreswan | strongswan | none) ;;
*)
    echo "usage: start-ike libreswan|strongswan|none" >&2
    exit 1
    ;;
esac

for file in /run/pluto/pluto.pid /run/charon.pid; do
    if [ -f $file ]; then
        pid=$(cat $file)
        kill "$pid" || true
        wait_for test ! -d "/proc/$pid"
        rm -f $file
    fi
done

case $1 in
libreswan)
    mkdir -p /run/pluto /var/lib/ipsec/nss
    [ -f /var/lib/ipsec/nss/cert9.db ] || ipsec initnss >/var/log/ike.log
    ipsec pluto --config /etc/ipsec.conf --logfile /var/log/ike.log </dev/null >/dev/null 2>&1
    wait_for ipsec whack --listen
    ;;
strongswan)
    setsid stdbuf -oL /usr/lib/ipsec/charon </dev/null >/var/log/ike.log 2>&1 &
    wait_for swanctl --stats
    ;;
esac

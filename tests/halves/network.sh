# shellcheck shell=sh
# Makes the lab two sites, with none of its own addresses. The tester is the near machine, and the
# namespace `far` has eth3. /run/sites/serve is its SSH server. $1 is the binary.
ip address add 10.1.0.2/24 dev eth2
ip address add fd01::2/64 dev eth2 nodad
ip route add default via 10.1.0.1
ip route add default via fd01::1
ip netns add far
ip link set eth3 netns far
ip -n far -batch - <<END
link set lo up
link set eth3 up
address add 10.2.0.2/24 dev eth3
address add fd02::2/64 dev eth3 nodad
route add default via 10.2.0.1
route add default via fd02::1
END

mkdir -p /run/sites/bin /run/sites/home/.ssh /run/sites/home/.local/bin
mkdir -m 1777 /run/sites/tmp
cd /run/sites || exit
cp "$1" bin/equilibrium
ln -s /run/sites/bin/equilibrium home/.local/bin
ssh-keygen -q -t ed25519 -N '' -f key
cp key.pub home/.ssh/authorized_keys
chown 65534 key
dropbearkey -t ed25519 -f host-key >/dev/null 2>&1
printf '%s\n' root:x:0:0::/run/sites/home:/bin/sh guest:x:4242:4242::/run/sites/home:/bin/sh >passwd
cat >bin/ssh <<'END'
#!/bin/sh
exec /usr/bin/ssh -F /run/sites/ssh_config "$@"
END
chmod +x bin/ssh
cat >ssh_config <<END
Host far
    HostName 10.2.0.2
    User guest
Host *
    IdentityFile /run/sites/key
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel error
END
cat >serve <<'END'
mount --bind /run/sites/passwd /etc/passwd
mount --bind /run/sites/tmp /tmp
exec setpriv --pdeathsig KILL dropbear -F -E -s -r /run/sites/host-key -P /run/sites/pid 2>/run/sites/log
END

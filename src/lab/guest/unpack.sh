#!/bin/sh -e
# Unpacks the packages in this folder into ./root, and does what their install scripts would.

umask 022
for folder in bin sbin lib lib64; do
    mkdir -p root/usr/$folder
    ln -s usr/$folder root/$folder
done
for package in *.deb; do
    dpkg-deb --fsys-tarfile "$package" |
        tar -x -C root --keep-directory-symlink --no-same-owner --same-permissions \
            --exclude=./usr/share/doc --exclude=./usr/share/man --exclude=./usr/share/locale
done

cd root
mkdir -p usr/local/bin usr/local/sbin var/log var/tmp
rm -rf var/run var/lock
ln -s /run var/run
ln -s /run/lock var/lock
ln -sf mawk usr/bin/awk
# busybox stands in for each everyday program that no package brought.
for applet in $(usr/bin/busybox --list); do
    if ! [ -e "usr/bin/$applet" ] && ! [ -L "usr/bin/$applet" ] &&
        ! [ -e "usr/sbin/$applet" ] && ! [ -L "usr/sbin/$applet" ]; then
        ln -s busybox "usr/bin/$applet"
    fi
done

cat >etc/passwd <<END
root:*:0:0::/root:/bin/sh
sshd:*:100:65534::/run/sshd:/bin/false
tcpdump:*:101:65534::/:/bin/false
admin:*:1000:65534::/tmp:/bin/sh
nobody:*:65534:65534::/:/bin/false
END
printf 'root:x:0:\nnogroup:x:65534:\n' >etc/group
printf '127.0.0.1 localhost\n::1 localhost\n' >etc/hosts
# A second account, for plans that reach root through sudo.
echo 'admin ALL=(ALL) NOPASSWD: ALL' >etc/sudoers.d/admin
chmod 440 etc/sudoers.d/admin
for kind in auth account password session session-noninteractive; do
    echo "${kind%-*} required pam_permit.so" >etc/pam.d/common-$kind
done

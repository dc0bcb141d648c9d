#!/bin/sh
# host.sh FOLDER NAME: the first process of a test host. The host lives until its standard input closes.
set -eu
folder=$1

printf %s "$2" >/proc/sys/kernel/hostname
for file in hosts resolv.conf passwd shadow; do
    mount --no-mtab --bind "$folder/$file" "/etc/$file"
done
mount --no-mtab -t sysfs sysfs /sys
mount --no-mtab -t tmpfs tmpfs /dev/shm
mount --no-mtab -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd
ip link set lo up
/usr/sbin/sshd -f "$folder/sshd_config" -E "$folder/sshd.log"
# It writes this file once it listens.
until [ -s /run/sshd.pid ]; do sleep 0.002; done

echo ready
# With this signal ignored, the kernel reaps the host's orphans.
exec env --ignore-signal=CHLD cat

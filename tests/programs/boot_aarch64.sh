#!/usr/bin/env bash
# usage: boot_aarch64.sh PREFIX LINES
# Boots Debian's AArch64 kernel under qemu, with its glibc, MPICH and PREFIX, and runs the file LINES as an ordinary
# user. Emulating only the program would leave out ptrace and seccomp, and so discovery. Works in the current directory.
set -euo pipefail

command -v qemu-system-aarch64 >/dev/null || apt-get install -y -qq --no-install-recommends qemu-system-arm >&2
mkdir -p apt/{lists,archives}/partial root/{bin,dev,etc,home,proc,sys,tmp}
: >apt/status
apt=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
    -o "Dir::State=$PWD/apt" -o "Dir::State::status=$PWD/apt/status" -o "Dir::Cache=$PWD/apt")
apt-get "${apt[@]}" update
kernel=$(apt-cache "${apt[@]}" depends linux-image-cloud-arm64 | awk '/Depends: linux-image/ { print $2; exit }')
apt-get "${apt[@]}" download "$kernel" busybox-static
for package in *.deb; do dpkg-deb -x "$package" debian; done
python3 -m pip download --quiet --platform manylinux_2_28_aarch64 --only-binary :all: --no-deps mpich==4.3.2
busybox unzip -q mpich-*.whl && mv mpich-*.data/data mpi && chmod +x mpi/bin/*

cp "$(find debian -path '*/bin/busybox' -type f)" root/bin
cp -r "$1" root/sw && cp "$2" root/lines
cp -r mpi root && mkdir root/lib && cp -a /usr/aarch64-linux-gnu/lib/*.so.* root/lib
echo 'user:x:1000:1000::/home:/bin/sh' >root/etc/passwd
echo '127.0.0.1 localhost guest' >root/etc/hosts
cat >root/init <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
mkdir /dev/shm; chmod 1777 /dev/shm /tmp /home; chmod 755 /; hostname guest; ip link set lo up
su user -c 'cd; PATH=/sw/bin:/mpi/bin:/bin sh /lines' </dev/null 2>&1 | cat
poweroff -f
INIT
chmod +x root/init
(cd root && find . | busybox cpio -o -H newc >../initrd 2>/dev/null)
timeout 1200 qemu-system-aarch64 -M virt -cpu cortex-a72 -smp 2 -m 3072 -nic none -nographic -no-reboot \
    -kernel debian/boot/vmlinuz-* -initrd initrd -append 'quiet panic=-1' </dev/null

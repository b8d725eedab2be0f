# Process 1 of a VM. It comes in with the guest's code at a cold boot, so neither is part of the image.
set -e
trap 'echo b > /proc/sysrq-trigger' EXIT  # QEMU exits at a reboot; a panic's trace would bury the reason
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root USER=root LANG=C.UTF-8

mount -o remount,rw,noatime /
[ -e /proc/self ] || mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
[ -e /dev/vda ] || mount -t devtmpfs devtmpfs /dev
mkdir -p /dev/pts /dev/shm /.perdure-workspace /sys/fs/cgroup/guest
mount -t devpts -o gid=5,mode=620 devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
echo +pids > /sys/fs/cgroup/cgroup.subtree_control
echo $$ > /sys/fs/cgroup/guest/cgroup.procs

modprobe -a virtio_console virtio_net
echo perdure | tee /etc/hostname > /proc/sys/kernel/hostname
printf '127.0.0.1 localhost perdure\n::1 localhost\n' > /etc/hosts
echo 'nameserver 10.0.2.3' > /etc/resolv.conf  # these addresses are fixed by QEMU's user-mode network
ip link set lo up
if [ -e /sys/class/net/eth0 ]; then
    ip link set eth0 up
    ip address add 10.0.2.15/24 dev eth0
    ip route add default via 10.0.2.2
fi

until ls /dev/vport*p1 /dev/vport*p2 /dev/vport*p3 > /dev/null 2>&1; do sleep 0.05; done
python3 -I -S -X utf8 -c 'import sys; sys.path.append(sys.argv[1]); from guest.main import main; main()' \
    "$(dirname "$0")" /dev/vport*p2 /dev/vport*p3 vm /dev/vport*p1

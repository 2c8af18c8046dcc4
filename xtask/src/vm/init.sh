#!/bin/busybox sh
# The guest's first process: sets the machine up, runs /script, reports its status, powers off.
/bin/busybox --install -s /bin
export PATH=/bin HOME=/ XDG_CACHE_HOME=/cache CI=true E2E_PILOTLIGHT=/bin/pilotlight SLOWDOWN=3

mkdir -p /dev /proc /sys /tmp
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t tmpfs tmp /tmp
ip link set lo up
hostname guest
# Under emulation a sample looks slow, and the kernel would lower the highest rate allowed.
echo 0 > /proc/sys/kernel/perf_cpu_time_max_percent
for module in af_alg algif_hash overlay; do
    [ -e /modules ] && insmod /modules/$module.ko
done

sh /script
echo "guest status: $?"
poweroff -f

#!/bin/busybox sh
# The guest's first process: sets the machine up, runs /script, reports its status, powers off.
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin HOME=/ XDG_CACHE_HOME=/cache CI=true E2E_PILOTLIGHT=/bin/pilotlight SLOWDOWN=3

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

# An arm64 guest has Debian on a disk, and may have another for what it leaves in /out.
disk() {
    for path in /sys/block/vd*; do
        [ "$(cat $path/serial 2> /dev/null)" = $1 ] && echo /dev/${path##*/}
    done
}
for module in virtio_ring virtio virtio_mmio virtio_blk crc16 crc32c_generic mbcache jbd2 ext4; do
    [ -e /modules/$module.ko ] && insmod /modules/$module.ko
done
if [ -n "$(disk debian)" ]; then
    mkdir -p /debian /out /usr /etc /cache/pilotlight/conda
    mount -t ext4 -o ro $(disk debian) /debian
    mount --bind /debian/usr /usr
    mount --bind /debian/etc /etc
    mount --bind /debian/conda /cache/pilotlight/conda
    ln -s usr/lib /lib
    PATH=$PATH:/usr/sbin:/cache/pilotlight/conda/node-20/bin
fi

/bin/sh /script
status=$?
[ -n "$(disk out)" ] && tar -C /out -cf $(disk out) . && sync
echo "guest status: $status"
poweroff -f

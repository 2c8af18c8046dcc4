# WORK DEBIAN DEB OUT: builds deploy/Dockerfile into OUT. The archive DEBIAN stands for its base
# image, and the binary of DEB for its first stage.
buildah="buildah --root $0/images --runroot $0/run --storage-driver vfs"
dpkg-deb -x "$2" "$0/deb"
install -D "$0/deb/usr/bin/pilotlight" "$0/build/usr/local/bin/pilotlight"

base=$($buildah from scratch)
$buildah add --quiet $base "$1" /
$buildah commit --quiet --rm $base localhost/base
$buildah build --isolation chroot --pull-never --file deploy/Dockerfile --tag pilotlight:0.1.0 \
    --build-context build="$0/build" --build-context debian:bookworm-slim=container-image://localhost/base deploy
$buildah push --quiet pilotlight:0.1.0 docker-archive:"$3/pilotlight.tar":pilotlight:0.1.0

# What holds a pod's namespaces open.
pause=$($buildah from scratch)
$buildah copy --quiet $pause /bin/busybox /busybox
$buildah config --entrypoint '["/busybox", "sleep", "1d"]' $pause
$buildah commit --quiet --rm $pause docker-archive:"$3/pause.tar":localhost/pause:1

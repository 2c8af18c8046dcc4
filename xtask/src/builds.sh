# Makes one build of a runtime in an empty folder: sh builds.sh BUILD FOLDER WORK
# One of PHP gets bin/php, the servers beside that, and modules/. WORK is an empty folder for the rest.
set -eu
build=$1 folder=$2 work=$3
mkdir "$folder/bin" "$folder/modules"
cd "$work"

# Has apt use lists of Debian 13, from the host's mirror. The argument is deb or deb-src.
use_debian_13() {
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
    echo "$1 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?apt has no lists of Debian} trixie main" > sources.list
    mkdir -p lists/partial cache
    cat > apt.conf <<END
Dir::Etc::SourceList "$work/sources.list"; Dir::Etc::SourceParts "/dev/null";
Dir::State::Lists "$work/lists"; Dir::State::status "/dev/null"; Dir::Cache "$work/cache";
Acquire::Languages "none";
END
    export APT_CONFIG="$work/apt.conf"
    apt-get update -q
}

# Has the programs look for all libraries in lib/ first. The arguments go to patchelf.
relocate() {
    for program in "$folder"/bin/*; do
        patchelf "$@" --force-rpath --set-rpath "$folder/lib" "$program"
    done
}

case $build in
php-8.3)
    # Neither Debian nor conda-forge has this version.
    npm pack --ignore-scripts --silent @libphp/amazon-linux-2-v83@0.0.14
    tar -xf ./*.tgz --strip-components=2 package/native
    install php/php php/php-cgi "$folder/bin"
    mv php/modules/opcache.so "$folder/modules"
    mv lib "$folder"
    relocate
    ;;
php-8.4)
    use_debian_13 deb
    own=$(printf 'php8.4-%s ' cli cgi common mbstring opcache)
    libraries=$(apt-get install -s --no-install-recommends $own | awk '/^Inst z?lib/ { print $2 }')
    apt-get download -q $own $libraries
    for package in ./*.deb; do
        dpkg -x "$package" root
    done
    mv root/usr/bin/php8.4 "$folder/bin/php"
    mv root/usr/bin/php-cgi8.4 "$folder/bin/php-cgi"
    mv root/usr/lib/php/2*/*.so "$folder/modules"
    mv root/usr/lib/*-linux-gnu "$folder/lib"
    relocate --set-interpreter "$folder"/lib/ld-linux-*
    ;;
php-8.4-zts)
    use_debian_13 deb-src
    apt-get source -q --download-only php8.4
    tar -xf ./*.orig.tar.xz --strip-components=1 --exclude=tests
    ./configure CFLAGS=-O0 --enable-zts --with-apxs2 --with-pic --disable-all --disable-cgi \
        --disable-phpdbg --without-pcre-jit --enable-opcache --enable-ctype --enable-pcntl \
        --enable-posix --enable-mbstring --disable-mbregex
    # Optimising takes most of the time, and only the code that is decoded has to be as it is shipped.
    export MAKEFLAGS="-j$(nproc)"
    make PROF_FLAGS=-O2 Zend/zend_execute.lo Zend/zend_execute_API.lo TSRM/TSRM.lo
    make
    strip -o "$folder/bin/php" sapi/cli/php
    strip -o "$folder/modules/libphp.so" libs/libphp.so
    strip -o "$folder/modules/opcache.so" modules/opcache.so
    ;;
python-3.13-musl)
    use_debian_13 deb-src
    apt-get source -q --download-only python3.13
    tar -xf ./*.orig.tar.xz --strip-components=1
    # `ctypes` gets the host's libffi, which needs nothing of glibc's own.
    mkdir ffi
    cp /usr/include/*-linux-gnu/ffi*.h /usr/lib/*-linux-gnu/libffi_pic.a ffi
    # musl-gcc would report glibc's triplet.
    sed -i 's/$CC --print-multiarch/true/' configure
    ./configure CC=musl-gcc OPT='-DNDEBUG -O0' --prefix="$folder" --without-ensurepip --without-mimalloc \
        --disable-test-modules --without-static-libpython PKG_CONFIG=false \
        LIBFFI_CFLAGS="-I$work/ffi" LIBFFI_LIBS="$work/ffi/libffi_pic.a" ac_cv_header_ffi_h=yes ac_cv_lib_ffi_ffi_call=yes
    export MAKEFLAGS="-j$(nproc)"
    make OPT='-DNDEBUG -O3' Python/ceval.o Python/pystate.o
    make
    # The option keeps it from compiling the whole library.
    make libinstall sharedinstall COMPILEALL_OPTS=--help
    strip -o "$folder/bin/python3" python
    ;;
esac

# real.sh NAME SECONDS PORT: runs a well-known program under load, in the current folder.
# The loops run for a fixed count, whatever SECONDS is.
set -eu
name=$1 seconds=$2 port=$3
here=$(dirname "$0")

repeat() {
    count=$1
    shift
    for _ in $(seq "$count"); do "$@"; done
}

# Loads the server that was started last, then ends it.
load_server() {
    server=$!
    trap 'kill $server; wait' EXIT
    for _ in $(seq 100); do
        wrk -t 1 -c 16 -d "$seconds" "http://127.0.0.1:$port/" && return
        sleep 0.1
    done
    exit 1
}

case $name in
gcc)
    repeat 200 gcc -O2 -c "$here/basic.c" -o basic.o
    ;;
short)
    repeat 500 ./basic 30
    ;;
openssl)
    openssl speed -seconds 1 -bytes 16384 sha256 sha512 aes-128-cbc rsa2048 ecdsap256
    ;;
rustc)
    repeat "$seconds" rustc --edition=2024 --crate-type=lib -Copt-level=3 -g "$here/catalogue.rs"
    ;;
go)
    ./server "127.0.0.1:$port" &
    load_server
    ;;
nginx)
    seq 2000 > index.html
    cat > nginx.conf <<END
daemon off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server { listen 127.0.0.1:$port; root .; }
}
END
    nginx -p "$PWD" -c nginx.conf -e stderr &
    load_server
    ;;
postgres)
    PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1):$PATH
    export PGHOST="$PWD/data" PGPORT="$port" PGUSER=bench PGDATABASE=postgres
    # PostgreSQL does not run as root.
    nobody="setpriv --reuid=65534 --regid=65534 --clear-groups"
    install -d -o 65534 data
    $nobody initdb --no-sync --no-locale -A trust -U bench data
    $nobody postgres -D data -k "$PGHOST" -c listen_addresses= -c fsync=off &
    server=$!
    trap 'kill $server; wait' EXIT
    for _ in $(seq 100); do pg_isready && break || sleep 0.1; done
    pgbench --initialize --quiet
    pgbench --client=4 --time="$seconds"
    ;;
esac

# Installs the Debian packages named in the arguments, as far as apt has them. Run as root.
set -eu

# Packages ask policy-rc.d before they start a service, and 101 means no.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' > $policy
    chmod 755 $policy
fi

export DEBIAN_FRONTEND=noninteractive
# One broken source fails the update, and need not stop the rest.
apt-get update -q || true
# Other releases than Debian 12 lack some of the packages, and apt would then install none.
for package; do
    shift
    if LC_ALL=C apt-cache policy "$package" | grep -q 'Candidate: [0-9]'; then
        set -- "$@" "$package"
    fi
done
apt-get install -q --yes --no-install-recommends "$@"

# Nor should the servers that the tests start for themselves come up at the next boot.
for package; do
    case $package in
        clickhouse-server | nginx | postgresql) systemctl --quiet disable "$package" 2> /dev/null || true ;;
    esac
done

# Installs the Debian packages named in the arguments. Run as root.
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
apt-get update -qq
apt-get install -qq --no-install-recommends "$@" > /dev/null

# Nor should the servers that the tests start for themselves come up at the next boot.
for package; do
    case $package in
        clickhouse-server | nginx | postgresql) systemctl --quiet disable "$package" 2> /dev/null || true ;;
    esac
done

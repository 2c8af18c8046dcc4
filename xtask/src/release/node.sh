# In a guest: starts containerd, a kubelet and a collector, and waits for the pod's agent to report.
set -e
mkdir -p /var /run /etc/pods /tokens
for folder in /var /run; do mount -t tmpfs tmpfs $folder; done
mount --make-rshared /
mkdir -p /var/log
echo 'root:x:0:0::/:/bin/sh' > /etc/passwd
touch /etc/resolv.conf /etc/hosts
echo a-token-for-the-guest > /tokens/write
cp /in/pod.json /etc/pods
trap '[ $? = 0 ] || tail -n 25 /var/log/*.log /var/log/pods/*/*/*.log' EXIT

cat > /etc/containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
# The root of an initramfs cannot be moved.
options = { NoPivotRoot = true }
END
cat > /etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/pods
address: 127.0.0.1
enableServer: false
authentication: { webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
localStorageCapacityIsolation: false
evictionHard: { memory.available: 10Mi }
makeIPTablesUtilChains: false
END
containerd --config /etc/containerd.toml > /var/log/containerd.log 2>&1 &
for image in pause pilotlight; do
    ctr --connect-timeout 60s --namespace k8s.io images import /in/$image.tar
done
pilotlight collector --data-dir /var/data --write-token-file /tokens/write \
    --allow-host pilotlight-collector.pilotlight > /var/log/collector.log 2>&1 &
kubelet --config /etc/kubelet.yaml > /var/log/kubelet.log 2>&1 &
/in/basic 600000 &

for try in $(seq 20); do
    sleep 10
    pilotlight query '{host="guest"}' -o - > /var/log/query.log 2>&1 || continue
    if grep ';main;outer;inner ' /var/log/query.log; then
        wget -qO - http://127.0.0.1:4041/readyz
        cat /var/log/pods/*/agent/*.log
        exit
    fi
done
exit 1

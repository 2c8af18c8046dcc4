image:
  repository: pilotlight
  # By default the chart's appVersion.
  tag: ""
  # The names of Secrets.
  pullSecrets: []

# A Secret with the keys `write` and `read`. Without one, the chart makes two tokens and keeps them.
tokenSecret: ""

agent:
  enabled: true
  # The URL of another collector, in place of this release's.
  collector: ""
  # More options, such as --mode=cpu,wall,memory.
  args: []
  resources:
    requests: { cpu: 10m, memory: 128Mi }
    limits: { memory: 1Gi }
  nodeSelector: { kubernetes.io/os: linux }
  tolerations:
    - operator: Exists

collector:
  enabled: true
  # A Secret whose key `url` is the address of ClickHouse. Without one, the store is on a volume.
  storeSecret: ""
  # More than one needs ClickHouse.
  replicas: 1
  # More options, such as --retention=7d.
  args: []
  resources:
    requests: { cpu: 100m, memory: 512Mi }
    limits: { memory: 2Gi }
  volume:
    size: 20Gi
    storageClass: ""

apiVersion: v1
kind: Namespace
metadata:
  name: pilotlight
  labels:
    # The agent shares the node's PIDs.
    pod-security.kubernetes.io/enforce: privileged

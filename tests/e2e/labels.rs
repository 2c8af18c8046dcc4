//! Labels from systemd, containers and Kubernetes, and the rules over them.

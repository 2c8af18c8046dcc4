apiVersion: v2
name: pilotlight
description: A continuous profiler, with an agent on each node and a collector
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">= 1.30.0-0"

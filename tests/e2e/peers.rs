//! Other tools: the OpenTelemetry Collector, Pyroscope, Grafana and Go.

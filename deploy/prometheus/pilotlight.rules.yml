# Alerts on a collector's counters of CPU time. Name this file under `rule_files` in prometheus.yml.
#
# Each `for` is longer than its window, so the backlog that an agent sends after an outage fires nothing.
groups:
  - name: pilotlight
    rules:
      # For the functions that the collector's --count-function names.
      - alert: PilotlightFunctionIsHot
        expr: |
          (sum by (service_name, function) (rate(pilotlight_function_cpu_seconds_total{overflow=""}[5m])) > 0.1)
            / on (service_name) group_left
          sum by (service_name) (rate(pilotlight_service_cpu_seconds_total{overflow=""}[5m]))
            > 0.2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.function }} takes {{ $value | humanizePercentage }} of the CPU time of {{ $labels.service_name }}"

      - alert: PilotlightServiceCpuRose
        expr: |
          (sum by (service_name) (rate(pilotlight_service_cpu_seconds_total{overflow=""}[5m])) > 0.5)
            /
          (sum by (service_name) (rate(pilotlight_service_cpu_seconds_total{overflow=""}[1h] offset 1d)) > 0)
            > 1.5
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service_name }} takes {{ $value | humanize }} times the CPU time of a day ago"

      - alert: PilotlightCpuSeriesLimit
        expr: pilotlight_collector_cpu_series >= pilotlight_collector_max_cpu_series > 0
        labels:
          severity: warning
        annotations:
          summary: "New services and functions have no counter of their own: raise --max-cpu-series"

# For `promtool test rules`: the shipped alerts, with their own windows.
rule_files:
  - ../../deploy/prometheus/pilotlight.rules.yml
evaluation_interval: 5m

tests:
  - name: a function is hot by its share of all collectors' sums, and only with real cores
    interval: 1m
    input_series:
      - { series: 'pilotlight_service_cpu_seconds_total{service_name="api",instance="a"}', values: 0+60x30 }
      - { series: 'pilotlight_service_cpu_seconds_total{service_name="api",instance="b"}', values: 0+60x30 }
      - { series: 'pilotlight_function_cpu_seconds_total{service_name="api",function="hot",instance="a"}', values: 0+30x30 }
      - { series: 'pilotlight_function_cpu_seconds_total{service_name="api",function="warm",instance="a"}', values: 0+18x30 }
      - { series: 'pilotlight_service_cpu_seconds_total{service_name="idle"}', values: 0+1x30 }
      - { series: 'pilotlight_function_cpu_seconds_total{service_name="idle",function="hot"}', values: 0+1x30 }
    alert_rule_test:
      - { alertname: PilotlightFunctionIsHot, eval_time: 10m }
      - alertname: PilotlightFunctionIsHot
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: api, function: hot }
            exp_annotations: { summary: hot takes 25% of the CPU time of api }

  - name: a service that doubled fires, and one that sent an hour's backlog does not
    interval: 1m
    input_series:
      - { series: 'pilotlight_service_cpu_seconds_total{service_name="doubled"}', values: 0+60x1500 90120+120x60 }
      - { series: 'pilotlight_service_cpu_seconds_total{service_name="late"}', values: 0+60x1450 87000+0x59 90660+60x50 }
    alert_rule_test:
      - { alertname: PilotlightServiceCpuRose, eval_time: 1515m }
      - alertname: PilotlightServiceCpuRose
        eval_time: 1545m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: doubled }
            exp_annotations: { summary: doubled takes 2 times the CPU time of a day ago }

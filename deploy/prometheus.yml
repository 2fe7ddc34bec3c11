# For compose.yml. Alerts show at /alerts; add an Alertmanager to have them sent.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: talent-sync
    static_configs:
      - targets: ["talent-sync:8480"]

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: panstream
    static_configs:
      - targets: ["panstream:9464"]

  - job_name: panstream-keeper
    scheme: https
    tls_config: {ca_file: /run/keeper-access/tls.crt}
    static_configs:
      - targets: ["keeper:9465"]

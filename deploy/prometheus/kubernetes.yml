# For a Prometheus inside the cluster. The headless Service lists every pod, so no API access is required.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - records.yml
  - alerts.yml

scrape_configs:
  - job_name: demur
    dns_sd_configs:
      - names: [demur-replicas.demur.svc.cluster.local]
        type: A
        port: 8000
    # If the secret `demur` exists, mount it in Prometheus and add:
    # authorization:
    #   credentials_file: /etc/secrets/demur/api-key

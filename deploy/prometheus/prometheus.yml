global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - records.yml
  - alerts.yml

scrape_configs:
  - job_name: demur
    # List each replica's address. Through a load balancer, successive scrapes would return different replicas' counters.
    static_configs:
      - targets: ["demur:8000"]
    # start.sh appends the API key to this job, which must therefore be last. Without start.sh, add:
    # authorization:
    #   credentials_file: /run/secrets/demur_api_key

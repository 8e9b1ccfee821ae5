# Scrapes the shards of the Compose file. Put in your own, with one job for each cluster.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: embank
    static_configs:
      - targets: ["shard-0:7071", "shard-1:7071", "shard-2:7071"]

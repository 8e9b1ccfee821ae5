apiVersion: v2
name: embank
description: Shards that hold embedding tables, and reshard when their number changes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"

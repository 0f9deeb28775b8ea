apiVersion: v2
name: tailrace
description: The Tailrace operator, which runs change data capture jobs declared as CdcJob resources
type: application
# Both are the crates' version; scripts/check-chart fails otherwise.
version: 0.1.0
appVersion: "0.1.0"
# The CRD's validation rules are stable from 1.29. The -0 admits versions such as 1.34.1-gke.1.
kubeVersion: ">=1.29.0-0"
keywords: [cdc, change-data-capture, replication, mysql, mariadb, postgresql, mongodb, kafka, operator]
annotations:
  artifacthub.io/category: database
  artifacthub.io/license: Apache-2.0
  artifacthub.io/operator: "true"

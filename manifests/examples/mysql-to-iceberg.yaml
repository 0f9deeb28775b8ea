# Keeps an Iceberg table for each table of the database `shop`, with a commit each minute. It uses the
# Secrets of mysql-to-mysql.yaml.
apiVersion: tailrace.dev/v1alpha1
kind: CdcJob
metadata:
  name: shop-lake
spec:
  source:
    mysql:
      host: mysql.shop.svc
      user: cdc
      password:
        secretKeyRef: {name: shop-db, key: password}
      tls: {mode: Require}
    tables: ["shop.*"]
  sink:
    iceberg:
      warehouse: s3://lake/cdc
      # It may be left out if the catalog vends credentials.
      s3: &minio
        endpoint: http://minio.shop.svc:9000
        region: us-east-1
        credentials:
          accessKeyId:
            secretKeyRef: {name: s3, key: id}
          secretAccessKey:
            secretKeyRef: {name: s3, key: secret}
      # With no catalog, readers open s3://lake/cdc/shop/<table> by its path.
      catalog:
        uri: https://catalog.shop.svc:8181
        oauth:
          clientId: cdc
          clientSecret:
            secretKeyRef: {name: shop-db, key: sink-password}
      commitInterval: 1m
      snapshotRetention: 72h
      tables:
        - match: ["shop.orders"]
          partitionBy: ["month(placed)"]
          properties:
            write.target-file-size-bytes: "268435456"
  checkpoint:
    url: s3://checkpoints/cdc
    s3: *minio

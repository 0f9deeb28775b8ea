hazelcast-client:
  cluster-name: seatunnel
  properties: {hazelcast.logging.type: log4j2}
  connection-strategy: {connection-retry: {cluster-connect-timeout-millis: 30000}}
  network:
    auto-detection: {enabled: false}
    cluster-members: ["127.0.0.1:@PORT@"]

hazelcast:
  cluster-name: seatunnel
  network:
    port: {auto-increment: false, port: @PORT@, port-count: 1}
    interfaces: {enabled: true, interfaces: [127.0.0.1]}
    rest-api: {enabled: false}
    join:
      auto-detection: {enabled: false}
      multicast: {enabled: false}
      tcp-ip: {enabled: false}
  properties:
    hazelcast.phone.home.enabled: false
    hazelcast.socket.bind.any: false
    hazelcast.local.localAddress: 127.0.0.1
    hazelcast.logging.type: log4j2
    hazelcast.invocation.max.retry.count: 20
    hazelcast.operation.generic.thread.count: 50

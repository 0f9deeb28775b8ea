seatunnel:
  engine:
    backup-count: 1
    queue-type: blockingqueue
    slot-service: {dynamic-slot: true}
    checkpoint:
      interval: 3000
      timeout: 600000
      storage: {type: localfile, max-retained: 3, plugin-config: {namespace: "@FOLDER@/checkpoints/"}}
    telemetry: {metric: {enabled: false}}

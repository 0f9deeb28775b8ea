# Written by scripts/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cdcjobs.tailrace.dev
spec:
  group: tailrace.dev
  names:
    kind: CdcJob
    plural: cdcjobs
    shortNames:
    - cdc
    singular: cdcjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.replicas
      name: Workers
      type: integer
    - jsonPath: .status.lagSeconds
      name: Lag
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.health
      name: Health
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A CdcJob snapshots tables from a source to a sink and then streams their changes.
        properties:
          spec:
            description: Keeps one data store in step with another.
            properties:
              checkpoint:
                description: |-
                  Where the job keeps its state. Required in a cluster; `tailrace run` defaults to
                  ./.tailrace.
                nullable: true
                properties:
                  id:
                    description: The job's name under the url. Default <namespace>/<name>. Immutable.
                    maxLength: 320
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: 'spec.checkpoint.id is immutable: the job resumes from it'
                      rule: self == oldSelf
                  interval:
                    default: 10s
                    description: |-
                      How often a checkpoint is stored, as a Go duration such as 1m30s. For an Iceberg sink, its
                      commitInterval counts instead.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 10ms to 24h, with its unit, such as 10s or 1m30s
                      rule: self.matches('^([0-9]*[.]?[0-9]+(ns|us|µs|ms|s|m|h))+$') && duration(self) >= duration('10ms') && duration(self) <= duration('24h')
                  retention:
                    description: |-
                      How long savepoints, skipped rows and verify results stay. By default, nothing that you
                      named expires.
                    nullable: true
                    properties:
                      savepoints:
                        description: How long a savepoint stays, as a Go duration from 1s to 87600h. By default for ever.
                        maxLength: 32
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 1s to 87600h, such as 720h for 30 days; leave it out for the default
                          rule: self.matches('^([0-9]*[.]?[0-9]+(ns|us|µs|ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('87600h')
                      skippedRows:
                        description: |-
                          How long a skipped row stays, as a Go duration from 1s to 87600h. By default for ever, since
                          it may be the only copy of that change.
                        maxLength: 32
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 1s to 87600h, such as 720h for 30 days; leave it out for the default
                          rule: self.matches('^([0-9]*[.]?[0-9]+(ns|us|µs|ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('87600h')
                      verifyResults:
                        description: |-
                          How long the result of a verify or a repair stays, as a Go duration from 1s to 87600h. By
                          default for ever if you named its operation, and otherwise 168h. The latest scheduled result
                          always stays.
                        maxLength: 32
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 1s to 87600h, such as 720h for 30 days; leave it out for the default
                          rule: self.matches('^([0-9]*[.]?[0-9]+(ns|us|µs|ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('87600h')
                    type: object
                  s3:
                    description: How to reach the bucket. Required with an s3:// url.
                    nullable: true
                    properties:
                      credentials:
                        description: Static keys. Give exactly one of credentials and workloadIdentity.
                        nullable: true
                        properties:
                          accessKeyId:
                            description: The access key's id.
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          secretAccessKey:
                            description: The access key's secret.
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                        required:
                        - accessKeyId
                        - secretAccessKey
                        type: object
                      endpoint:
                        description: The URL of an S3-compatible store. By default Amazon's own.
                        nullable: true
                        type: string
                      region:
                        description: The bucket's region. Default us-east-1.
                        nullable: true
                        type: string
                      workloadIdentity:
                        description: Set to {} to use the identity of the pod or the machine.
                        nullable: true
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: 'needs exactly one of credentials and `workloadIdentity: {}`'
                      rule: has(self.credentials) != has(self.workloadIdentity)
                  url:
                    description: s3://bucket/prefix, or file:///folder outside a cluster.
                    type: string
                required:
                - url
                type: object
                x-kubernetes-validations:
                - message: 'url must be s3://bucket/prefix: a folder does not outlive its pod'
                  rule: self.url.startsWith('s3://')
                - message: 'needs s3, with credentials or `workloadIdentity: {}`'
                  rule: has(self.s3)
              deletionPolicy:
                default: Retain
                description: |-
                  What deleting the CdcJob does: Retain keeps its checkpoints and ledger, so that applying it
                  again resumes it; Delete removes them, and its replication slot. The sink's tables,
                  savepoints and skipped rows always stay.
                enum:
                - Retain
                - Delete
                type: string
              keyGroups:
                default: 128
                description: |-
                  How many groups the keys are hashed into, and so the most writers the job can have.
                  Immutable.
                format: int32
                maximum: 4096.0
                minimum: 1.0
                type: integer
                x-kubernetes-validations:
                - message: spec.keyGroups is immutable
                  rule: self == oldSelf
              limits:
                default: {}
                description: Throttles, to spare the source and the sink.
                properties:
                  sinkConnections:
                    description: The most connections that the whole job keeps to the sink.
                    format: int64
                    minimum: 4.0
                    nullable: true
                    type: integer
                  sourceRowsPerSecond:
                    description: |-
                      The most rows a second to read from the source, for the whole job. Snapshots and streaming
                      each get this many.
                    format: int64
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              operations:
                description: One-off requests. Each runs once, by name, and is recorded in the checkpoint.
                items:
                  description: A one-off request to the job, which runs once under its name.
                  properties:
                    name:
                      description: 'A name that no earlier operation of this job had: letters, digits, ''-'', ''_'' and ''.''.'
                      maxLength: 128
                      pattern: ^[A-Za-z0-9][A-Za-z0-9._-]*$
                      type: string
                    recopy:
                      description: Patterns of source tables to snapshot again. This also resumes a stopped table.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                    repair:
                      description: Patterns of source tables to compare with the sink, and whose differing rows to write again.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                    reset:
                      description: |-
                        Gives up the job's position and starts over, as source.startup would. Mode Initial snapshots
                        every table again.
                      nullable: true
                      properties:
                        mode:
                          default: Initial
                          description: |-
                            Initial snapshots the tables and then streams their changes; SnapshotOnly ends after the
                            snapshot. Latest, Earliest, Timestamp and Position take no snapshot and stream from that
                            point. Savepoint goes on from where another job was.
                          enum:
                          - Initial
                          - SnapshotOnly
                          - Latest
                          - Earliest
                          - Timestamp
                          - Position
                          - Savepoint
                          type: string
                        position:
                          description: |-
                            For mode Position: the GTID set that is to count as done, or file:offset on a server without
                            GTIDs. For MongoDB, a resume token's `_data`, or a cluster time as seconds.increment.
                          nullable: true
                          type: string
                        savepoint:
                          description: |-
                            For mode Savepoint: <that job's checkpoint id>/savepoints/<name>, under this job's
                            checkpoint url.
                          nullable: true
                          type: string
                        timestamp:
                          description: 'For mode Timestamp: an RFC 3339 time.'
                          format: date-time
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: 'timestamp goes with mode Timestamp: give both or neither'
                        rule: has(self.timestamp) == (self.mode == 'Timestamp')
                      - message: 'position goes with mode Position: give both or neither'
                        rule: has(self.position) == (self.mode == 'Position')
                      - message: 'savepoint goes with mode Savepoint: give both or neither'
                        rule: has(self.savepoint) == (self.mode == 'Savepoint')
                      - message: cannot have mode SnapshotOnly or Savepoint
                        rule: self.mode != 'SnapshotOnly' && self.mode != 'Savepoint'
                    savepoint:
                      description: |-
                        Set to {} to keep the next checkpoint under this operation's name: for good, unless
                        checkpoint.retention.savepoints is set.
                      nullable: true
                      type: object
                    skip:
                      description: |-
                        The errorId, from status.troubledTables, of a row that the sink rejects. The row is saved
                        beside the checkpoints and left out of the sink.
                      nullable: true
                      pattern: ^row-[0-9a-f]{16}$
                      type: string
                    verify:
                      description: Patterns of source tables to compare with the sink while the job runs.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: needs exactly one of recopy, skip, reset, savepoint, verify and repair
                    rule: '[has(self.recopy), has(self.skip), has(self.reset), has(self.savepoint), has(self.verify), has(self.repair)].exists_one(given, given)'
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              podTemplate:
                description: |-
                  A pod template (metadata and spec) to merge over the workers' own. Their container is named
                  worker.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              restart:
                default: {}
                description: How errors of the source, the sink and the checkpoint store are retried.
                properties:
                  attempts:
                    description: |-
                      How many consecutive failures are retried before the job is Failed. By default there is no
                      end.
                    format: int32
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  delay:
                    description: The wait before each retry, as a Go duration. By default it doubles from 100ms up to 10s.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 10ms to 24h, with its unit, such as 10s or 1m30s
                      rule: self.matches('^([0-9]*[.]?[0-9]+(ns|us|µs|ms|s|m|h))+$') && duration(self) >= duration('10ms') && duration(self) <= duration('24h')
                type: object
              routes:
                description: |-
                  New names for tables in the sink. The first route that matches wins; other tables keep their
                  names.
                items:
                  description: Gives the source tables that it matches other names in the sink.
                  properties:
                    disjointKeys:
                      description: |-
                        Your word that no two tables of a shared target ever have the same key. Without it the job
                        checks, by snapshotting each in one piece, and refuses a sink where it cannot check.
                      type: boolean
                    match:
                      description: The source tables that take this route, as patterns.
                      items:
                        type: string
                      minItems: 1
                      type: array
                    schema:
                      description: |-
                        The sink schema, with {schema} and {table} standing for the source's names. Default
                        {schema}.
                      nullable: true
                      type: string
                    shared:
                      default: false
                      description: Lets several source tables share one sink table, which is then never emptied or narrowed.
                      type: boolean
                    table:
                      description: The sink table, with {schema} and {table} standing for the source's names. Default {table}.
                      nullable: true
                      type: string
                  required:
                  - match
                  type: object
                type: array
              schemaChanges:
                default:
                  policy: Evolve
                description: What happens in the sink when a table's definition changes.
                properties:
                  policy:
                    default: Evolve
                    description: |-
                      Evolve mirrors every change, Lenient only those that lose nothing, Ignore keeps the sink's
                      shape, and Fail stops the table.
                    enum:
                    - Evolve
                    - Lenient
                    - Ignore
                    - Fail
                    type: string
                type: object
              sink:
                description: Where the rows go.
                properties:
                  clickhouse:
                    description: A ClickHouse server, which gets a ReplacingMergeTree for each table.
                    nullable: true
                    properties:
                      host:
                        description: The server's host name or address.
                        type: string
                      password:
                        description: The account's password.
                        nullable: true
                        properties:
                          env:
                            description: An environment variable. Works with `tailrace run` only.
                            nullable: true
                            type: string
                          secretKeyRef:
                            description: A key of a Secret in the job's namespace.
                            nullable: true
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs a secretKeyRef; env works with `tailrace run` only
                          rule: has(self.secretKeyRef) && !has(self.env)
                      port:
                        default: 8443
                        description: The port of its HTTP interface. With no TLS, that is usually 8123.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      tls:
                        default:
                          mode: VerifyFull
                        description: How the connection is encrypted.
                        properties:
                          ca:
                            description: The PEM certificates to trust, in place of the public authorities.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          cert:
                            description: A PEM client certificate.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          key:
                            description: The client certificate's PEM key.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          mode:
                            default: VerifyFull
                            description: |-
                              VerifyFull checks the certificate and the host name, VerifyCA the certificate alone, Require
                              encrypts without checking, and Disable does not encrypt.
                            enum:
                            - VerifyFull
                            - VerifyCA
                            - Require
                            - Disable
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: needs both cert and key, or neither
                          rule: has(self.cert) == has(self.key)
                        - message: needs a ca with mode VerifyCA
                          rule: self.mode != 'VerifyCA' || has(self.ca)
                        - message: has a ca that its mode would not check; use VerifyFull or VerifyCA
                          rule: '!has(self.ca) || self.mode == ''VerifyFull'' || self.mode == ''VerifyCA'''
                        - message: has a cert, but its mode is Disable
                          rule: '!has(self.cert) || self.mode != ''Disable'''
                      user:
                        description: An account that may create, alter, drop, read and write the target databases.
                        nullable: true
                        type: string
                    required:
                    - host
                    type: object
                  delivery:
                    description: |-
                      ExactlyOnce commits rows together with a ledger entry, and is the default for MySQL,
                      PostgreSQL and Kafka. TwoPhase commits through prepared transactions at each checkpoint, in
                      MySQL and PostgreSQL. Iceberg is always written exactly once. AtLeastOnce keeps no ledger,
                      and is all that the other sinks have.
                    enum:
                    - ExactlyOnce
                    - TwoPhase
                    - AtLeastOnce
                    - null
                    nullable: true
                    type: string
                  elasticsearch:
                    description: An Elasticsearch or OpenSearch cluster, which gets an index `schema.table` for each table.
                    nullable: true
                    properties:
                      host:
                        description: The host name or address of a node, or of a proxy before the cluster.
                        type: string
                      password:
                        description: The account's password.
                        nullable: true
                        properties:
                          env:
                            description: An environment variable. Works with `tailrace run` only.
                            nullable: true
                            type: string
                          secretKeyRef:
                            description: A key of a Secret in the job's namespace.
                            nullable: true
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs a secretKeyRef; env works with `tailrace run` only
                          rule: has(self.secretKeyRef) && !has(self.env)
                      port:
                        default: 9200
                        description: Its HTTP port.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      tls:
                        default:
                          mode: VerifyFull
                        description: How the connection is encrypted.
                        properties:
                          ca:
                            description: The PEM certificates to trust, in place of the public authorities.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          cert:
                            description: A PEM client certificate.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          key:
                            description: The client certificate's PEM key.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          mode:
                            default: VerifyFull
                            description: |-
                              VerifyFull checks the certificate and the host name, VerifyCA the certificate alone, Require
                              encrypts without checking, and Disable does not encrypt.
                            enum:
                            - VerifyFull
                            - VerifyCA
                            - Require
                            - Disable
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: needs both cert and key, or neither
                          rule: has(self.cert) == has(self.key)
                        - message: needs a ca with mode VerifyCA
                          rule: self.mode != 'VerifyCA' || has(self.ca)
                        - message: has a ca that its mode would not check; use VerifyFull or VerifyCA
                          rule: '!has(self.ca) || self.mode == ''VerifyFull'' || self.mode == ''VerifyCA'''
                        - message: has a cert, but its mode is Disable
                          rule: '!has(self.cert) || self.mode != ''Disable'''
                      user:
                        description: An account that may create, manage, delete, read and write the target indexes.
                        nullable: true
                        type: string
                    required:
                    - host
                    type: object
                  existingRows:
                    default: Fail
                    description: |-
                      What to do when a target has rows before its first snapshot: Fail, Keep them, or Replace
                      them.
                    enum:
                    - Fail
                    - Keep
                    - Replace
                    type: string
                  hbase:
                    description: An HBase cluster, which gets a table `schema:table` for each table.
                    nullable: true
                    properties:
                      family:
                        default: d
                        description: The column family that holds the columns.
                        type: string
                      host:
                        description: The host name or address of HBase's REST gateway.
                        type: string
                      password:
                        description: The account's password.
                        nullable: true
                        properties:
                          env:
                            description: An environment variable. Works with `tailrace run` only.
                            nullable: true
                            type: string
                          secretKeyRef:
                            description: A key of a Secret in the job's namespace.
                            nullable: true
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs a secretKeyRef; env works with `tailrace run` only
                          rule: has(self.secretKeyRef) && !has(self.env)
                      port:
                        default: 8080
                        description: The gateway's port.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      tls:
                        default:
                          mode: VerifyFull
                        description: How the connection is encrypted.
                        properties:
                          ca:
                            description: The PEM certificates to trust, in place of the public authorities.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          cert:
                            description: A PEM client certificate.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          key:
                            description: The client certificate's PEM key.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          mode:
                            default: VerifyFull
                            description: |-
                              VerifyFull checks the certificate and the host name, VerifyCA the certificate alone, Require
                              encrypts without checking, and Disable does not encrypt.
                            enum:
                            - VerifyFull
                            - VerifyCA
                            - Require
                            - Disable
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: needs both cert and key, or neither
                          rule: has(self.cert) == has(self.key)
                        - message: needs a ca with mode VerifyCA
                          rule: self.mode != 'VerifyCA' || has(self.ca)
                        - message: has a ca that its mode would not check; use VerifyFull or VerifyCA
                          rule: '!has(self.ca) || self.mode == ''VerifyFull'' || self.mode == ''VerifyCA'''
                        - message: has a cert, but its mode is Disable
                          rule: '!has(self.cert) || self.mode != ''Disable'''
                      user:
                        description: An account for basic authentication, which takes a proxy before the gateway.
                        nullable: true
                        type: string
                    required:
                    - host
                    type: object
                  iceberg:
                    description: A warehouse of Apache Iceberg tables, on S3 or in a folder.
                    nullable: true
                    properties:
                      catalog:
                        description: A REST catalog. With none, readers open a table by its path.
                        nullable: true
                        properties:
                          oauth:
                            description: OAuth client credentials, with which the job gets its tokens.
                            nullable: true
                            properties:
                              clientId:
                                description: The client's id.
                                type: string
                              clientSecret:
                                description: The client's secret.
                                properties:
                                  env:
                                    description: An environment variable. Works with `tailrace run` only.
                                    nullable: true
                                    type: string
                                  secretKeyRef:
                                    description: A key of a Secret in the job's namespace.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: needs a secretKeyRef; env works with `tailrace run` only
                                  rule: has(self.secretKeyRef) && !has(self.env)
                              scope:
                                description: The scope to ask for. Default catalog.
                                nullable: true
                                type: string
                              tokenUri:
                                description: The token endpoint. Default <uri>/v1/oauth/tokens.
                                nullable: true
                                type: string
                            required:
                            - clientId
                            - clientSecret
                            type: object
                          tls:
                            description: Which certificates are trusted and shown, for an https:// uri.
                            nullable: true
                            properties:
                              ca:
                                description: The PEM certificates to trust, in place of the public authorities.
                                nullable: true
                                properties:
                                  env:
                                    description: An environment variable. Works with `tailrace run` only.
                                    nullable: true
                                    type: string
                                  secretKeyRef:
                                    description: A key of a Secret in the job's namespace.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: needs a secretKeyRef; env works with `tailrace run` only
                                  rule: has(self.secretKeyRef) && !has(self.env)
                              cert:
                                description: A PEM client certificate.
                                nullable: true
                                properties:
                                  env:
                                    description: An environment variable. Works with `tailrace run` only.
                                    nullable: true
                                    type: string
                                  secretKeyRef:
                                    description: A key of a Secret in the job's namespace.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: needs a secretKeyRef; env works with `tailrace run` only
                                  rule: has(self.secretKeyRef) && !has(self.env)
                              key:
                                description: The client certificate's PEM key.
                                nullable: true
                                properties:
                                  env:
                                    description: An environment variable. Works with `tailrace run` only.
                                    nullable: true
                                    type: string
                                  secretKeyRef:
                                    description: A key of a Secret in the job's namespace.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: needs a secretKeyRef; env works with `tailrace run` only
                                  rule: has(self.secretKeyRef) && !has(self.env)
                              mode:
                                default: VerifyFull
                                description: |-
                                  VerifyFull checks the certificate and the host name, VerifyCA the certificate alone, Require
                                  encrypts without checking, and Disable does not encrypt.
                                enum:
                                - VerifyFull
                                - VerifyCA
                                - Require
                                - Disable
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: needs both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                            - message: needs a ca with mode VerifyCA
                              rule: self.mode != 'VerifyCA' || has(self.ca)
                            - message: has a ca that its mode would not check; use VerifyFull or VerifyCA
                              rule: '!has(self.ca) || self.mode == ''VerifyFull'' || self.mode == ''VerifyCA'''
                            - message: has a cert, but its mode is Disable
                              rule: '!has(self.cert) || self.mode != ''Disable'''
                          token:
                            description: A bearer token. Give at most one of token and oauth.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          uri:
                            description: Its URL, without /v1.
                            maxLength: 1024
                            type: string
                          warehouse:
                            description: The catalog's own name for the warehouse, if it serves several.
                            nullable: true
                            type: string
                        required:
                        - uri
                        type: object
                        x-kubernetes-validations:
                        - message: uri must be an http:// or https:// URL with no credentials in it
                          rule: (self.uri.startsWith('https://') || self.uri.startsWith('http://')) && !self.uri.contains('@')
                        - message: takes a token or oauth, not both
                          rule: '!has(self.token) || !has(self.oauth)'
                        - message: tls has no meaning with an http:// uri; remove it, or use https://
                          rule: '!has(self.tls) || self.uri.startsWith(''https://'')'
                      commitInterval:
                        default: 1m
                        description: |-
                          How often changes are committed, as a Go duration. Each commit is a checkpoint, so this takes
                          the place of spec.checkpoint.interval.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 10ms to 24h, with its unit, such as 10s or 1m30s
                          rule: self.matches('^([0-9]*[.]?[0-9]+(ns|us|µs|ms|s|m|h))+$') && duration(self) >= duration('10ms') && duration(self) <= duration('24h')
                      formatVersion:
                        default: 2
                        description: 'The format of new tables: 2, with position deletes, or 3, with deletion vectors.'
                        format: uint8
                        maximum: 3.0
                        minimum: 2.0
                        type: integer
                      s3:
                        description: How to reach the bucket. It may be left out if the catalog vends credentials.
                        nullable: true
                        properties:
                          credentials:
                            description: Static keys. Give exactly one of credentials and workloadIdentity.
                            nullable: true
                            properties:
                              accessKeyId:
                                description: The access key's id.
                                properties:
                                  env:
                                    description: An environment variable. Works with `tailrace run` only.
                                    nullable: true
                                    type: string
                                  secretKeyRef:
                                    description: A key of a Secret in the job's namespace.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: needs a secretKeyRef; env works with `tailrace run` only
                                  rule: has(self.secretKeyRef) && !has(self.env)
                              secretAccessKey:
                                description: The access key's secret.
                                properties:
                                  env:
                                    description: An environment variable. Works with `tailrace run` only.
                                    nullable: true
                                    type: string
                                  secretKeyRef:
                                    description: A key of a Secret in the job's namespace.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: needs a secretKeyRef; env works with `tailrace run` only
                                  rule: has(self.secretKeyRef) && !has(self.env)
                            required:
                            - accessKeyId
                            - secretAccessKey
                            type: object
                          endpoint:
                            description: The URL of an S3-compatible store. By default Amazon's own.
                            nullable: true
                            type: string
                          region:
                            description: The bucket's region. Default us-east-1.
                            nullable: true
                            type: string
                          workloadIdentity:
                            description: Set to {} to use the identity of the pod or the machine.
                            nullable: true
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'needs exactly one of credentials and `workloadIdentity: {}`'
                          rule: has(self.credentials) != has(self.workloadIdentity)
                      snapshotRetention:
                        default: 24h
                        description: |-
                          How long a snapshot stays once a later one has replaced it, as a Go duration from 1s to
                          87600h. It must outlast the longest query.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 1s to 87600h, such as 720h for 30 days; leave it out for the default
                          rule: self.matches('^([0-9]*[.]?[0-9]+(ns|us|µs|ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('87600h')
                      tables:
                        description: |-
                          Partition specs and properties. A table gets the properties of every rule that matches it, and
                          the last partitionBy.
                        items:
                          description: How some Iceberg tables are laid out.
                          properties:
                            match:
                              description: Patterns of the tables' names in the sink, as in spec.source.tables.
                              items:
                                type: string
                              minItems: 1
                              type: array
                            partitionBy:
                              description: |-
                                Each is a column, or year(column), month(column), day(column), hour(column),
                                bucket(16, column) or truncate(10, column).
                              items:
                                type: string
                              maxItems: 16
                              type: array
                            properties:
                              additionalProperties:
                                type: string
                              description: Table properties, such as write.target-file-size-bytes.
                              maxProperties: 100
                              type: object
                          required:
                          - match
                          type: object
                        maxItems: 1000
                        type: array
                      warehouse:
                        description: |-
                          s3://bucket/prefix, or file:///folder outside a cluster. A new table is made at
                          <warehouse>/<schema>/<table>. With a catalog it may be left out, and the catalog chooses.
                        maxLength: 1024
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: needs a warehouse, such as s3://bucket/prefix, or a catalog
                      rule: has(self.warehouse) || has(self.catalog)
                    - message: 'warehouse must be s3://bucket/prefix: a folder does not outlive its pod'
                      rule: '!has(self.warehouse) || self.warehouse.startsWith(''s3://'')'
                    - message: 'with no catalog it needs s3, with credentials or `workloadIdentity: {}`'
                      rule: has(self.s3) || has(self.catalog)
                  kafka:
                    description: A Kafka cluster, which gets every change as Debezium's JSON.
                    nullable: true
                    properties:
                      brokers:
                        description: Some of the cluster's brokers, each as host:port.
                        items:
                          type: string
                        maxItems: 32
                        minItems: 1
                        type: array
                      compression:
                        default: Uncompressed
                        description: 'How batches of records are compressed: Uncompressed, Gzip or Zstd.'
                        enum:
                        - Uncompressed
                        - Gzip
                        - Zstd
                        type: string
                      events:
                        default:
                          binary: Bytes
                          copy: Consistent
                          decimals: Precise
                          keySchemas: true
                          name: tailrace
                          times: Adaptive
                          tinyIntBooleans: false
                          tombstones: true
                          topic: '{name}.{schema}.{table}'
                          unsignedBigints: Long
                          valueSchemas: true
                        description: The topics and the form of the events.
                        properties:
                          binary:
                            default: Bytes
                            description: Binary data as Bytes, or as a string in Base64, Base64UrlSafe or Hex.
                            enum:
                            - Bytes
                            - Base64
                            - Base64UrlSafe
                            - Hex
                            type: string
                          copy:
                            default: Consistent
                            description: |-
                              Consistent reads a table from one consistent snapshot and sends only later changes. Chunked
                              reads it in parallel and resumably, and then sends all changes since it began, which its
                              rows may already show.
                            enum:
                            - Consistent
                            - Chunked
                            type: string
                          decimals:
                            default: Precise
                            description: |-
                              A decimal as the Precise bytes of its digits, as a Double, which may round it, or as a
                              String.
                            enum:
                            - Precise
                            - Double
                            - String
                            type: string
                          keySchemas:
                            default: true
                            description: Whether a key is wrapped with its schema. That changes its bytes, and so its partition.
                            type: boolean
                          name:
                            default: tailrace
                            description: The source's name in each event, and {name} in the topic. Debezium calls it topic.prefix.
                            type: string
                          times:
                            default: Adaptive
                            description: Adaptive gives times the precision of their column; Connect cuts them to milliseconds.
                            enum:
                            - Adaptive
                            - Connect
                            type: string
                          tinyIntBooleans:
                            default: false
                            description: Whether TINYINT(1) is a boolean.
                            type: boolean
                          tombstones:
                            default: true
                            description: Whether a delete is followed by a record with its key and no value.
                            type: boolean
                          topic:
                            default: '{name}.{schema}.{table}'
                            description: A table's topic, with {name}, and with {schema} and {table} for its names after routing.
                            type: string
                          unsignedBigints:
                            default: Long
                            description: |-
                              BIGINT UNSIGNED as a Long, where a value from 2^63 up pauses its table, or as a Precise
                              decimal.
                            enum:
                            - Long
                            - Precise
                            type: string
                          valueSchemas:
                            default: true
                            description: Whether a value is wrapped with its schema.
                            type: boolean
                        type: object
                      partitions:
                        description: For a topic that the job creates. By default the broker's num.partitions.
                        format: int32
                        maximum: 100000.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      replicationFactor:
                        description: For a topic that the job creates. By default the broker's default.replication.factor.
                        format: int32
                        maximum: 1000.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      sasl:
                        description: How to authenticate. By default, with the client certificate or not at all.
                        nullable: true
                        properties:
                          mechanism:
                            description: Plain, ScramSha256 or ScramSha512.
                            enum:
                            - Plain
                            - ScramSha256
                            - ScramSha512
                            type: string
                          password:
                            description: The account's password.
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          user:
                            description: The account's name.
                            type: string
                        required:
                        - mechanism
                        - password
                        - user
                        type: object
                      tls:
                        default:
                          mode: VerifyFull
                        description: How the connections are encrypted.
                        properties:
                          ca:
                            description: The PEM certificates to trust, in place of the public authorities.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          cert:
                            description: A PEM client certificate.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          key:
                            description: The client certificate's PEM key.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          mode:
                            default: VerifyFull
                            description: |-
                              VerifyFull checks the certificate and the host name, VerifyCA the certificate alone, Require
                              encrypts without checking, and Disable does not encrypt.
                            enum:
                            - VerifyFull
                            - VerifyCA
                            - Require
                            - Disable
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: needs both cert and key, or neither
                          rule: has(self.cert) == has(self.key)
                        - message: needs a ca with mode VerifyCA
                          rule: self.mode != 'VerifyCA' || has(self.ca)
                        - message: has a ca that its mode would not check; use VerifyFull or VerifyCA
                          rule: '!has(self.ca) || self.mode == ''VerifyFull'' || self.mode == ''VerifyCA'''
                        - message: has a cert, but its mode is Disable
                          rule: '!has(self.cert) || self.mode != ''Disable'''
                      transactionTimeout:
                        default: 15m
                        description: |-
                          The longest that one transaction may take, as a Go duration. The broker's
                          transaction.max.timeout.ms bounds it.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 10ms to 24h, with its unit, such as 10s or 1m30s
                          rule: self.matches('^([0-9]*[.]?[0-9]+(ns|us|µs|ms|s|m|h))+$') && duration(self) >= duration('10ms') && duration(self) <= duration('24h')
                    required:
                    - brokers
                    type: object
                  mysql:
                    description: A MySQL server.
                    nullable: true
                    properties:
                      host:
                        description: The server's host name or address.
                        type: string
                      password:
                        description: The account's password.
                        nullable: true
                        properties:
                          env:
                            description: An environment variable. Works with `tailrace run` only.
                            nullable: true
                            type: string
                          secretKeyRef:
                            description: A key of a Secret in the job's namespace.
                            nullable: true
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs a secretKeyRef; env works with `tailrace run` only
                          rule: has(self.secretKeyRef) && !has(self.env)
                      port:
                        default: 3306
                        description: The server's port.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      tls:
                        default:
                          mode: VerifyFull
                        description: How the connection is encrypted.
                        properties:
                          ca:
                            description: The PEM certificates to trust, in place of the public authorities.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          cert:
                            description: A PEM client certificate.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          key:
                            description: The client certificate's PEM key.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          mode:
                            default: VerifyFull
                            description: |-
                              VerifyFull checks the certificate and the host name, VerifyCA the certificate alone, Require
                              encrypts without checking, and Disable does not encrypt.
                            enum:
                            - VerifyFull
                            - VerifyCA
                            - Require
                            - Disable
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: needs both cert and key, or neither
                          rule: has(self.cert) == has(self.key)
                        - message: needs a ca with mode VerifyCA
                          rule: self.mode != 'VerifyCA' || has(self.ca)
                        - message: has a ca that its mode would not check; use VerifyFull or VerifyCA
                          rule: '!has(self.ca) || self.mode == ''VerifyFull'' || self.mode == ''VerifyCA'''
                        - message: has a cert, but its mode is Disable
                          rule: '!has(self.cert) || self.mode != ''Disable'''
                      user:
                        description: An account that may create, alter and write the target schemas and the state schema.
                        type: string
                    required:
                    - host
                    - user
                    type: object
                  postgres:
                    description: A PostgreSQL database.
                    nullable: true
                    properties:
                      database:
                        description: The database. Patterns and routes name the schemas and tables in it.
                        type: string
                      host:
                        description: The server's host name or address.
                        type: string
                      invalidDates:
                        default: Stall
                        description: |-
                          What becomes of a zero or invalid date, which PostgreSQL cannot hold: Stall pauses its
                          table; SetNull writes NULL in its place, and NegativeInfinity -infinity.
                        enum:
                        - Stall
                        - SetNull
                        - NegativeInfinity
                        type: string
                      nulCharacters:
                        default: Stall
                        description: |-
                          What becomes of a NUL in text, which PostgreSQL cannot hold: Stall pauses its table, Remove
                          leaves it out, and Replace writes U+FFFD.
                        enum:
                        - Stall
                        - Remove
                        - Replace
                        type: string
                      password:
                        description: The role's password.
                        nullable: true
                        properties:
                          env:
                            description: An environment variable. Works with `tailrace run` only.
                            nullable: true
                            type: string
                          secretKeyRef:
                            description: A key of a Secret in the job's namespace.
                            nullable: true
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs a secretKeyRef; env works with `tailrace run` only
                          rule: has(self.secretKeyRef) && !has(self.env)
                      port:
                        default: 5432
                        description: The server's port.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      tls:
                        default:
                          mode: VerifyFull
                        description: How the connection is encrypted.
                        properties:
                          ca:
                            description: The PEM certificates to trust, in place of the public authorities.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          cert:
                            description: A PEM client certificate.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          key:
                            description: The client certificate's PEM key.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          mode:
                            default: VerifyFull
                            description: |-
                              VerifyFull checks the certificate and the host name, VerifyCA the certificate alone, Require
                              encrypts without checking, and Disable does not encrypt.
                            enum:
                            - VerifyFull
                            - VerifyCA
                            - Require
                            - Disable
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: needs both cert and key, or neither
                          rule: has(self.cert) == has(self.key)
                        - message: needs a ca with mode VerifyCA
                          rule: self.mode != 'VerifyCA' || has(self.ca)
                        - message: has a ca that its mode would not check; use VerifyFull or VerifyCA
                          rule: '!has(self.ca) || self.mode == ''VerifyFull'' || self.mode == ''VerifyCA'''
                        - message: has a cert, but its mode is Disable
                          rule: '!has(self.cert) || self.mode != ''Disable'''
                      user:
                        description: A role with CREATE on the database, or on the target schemas and the state schema.
                        type: string
                    required:
                    - database
                    - host
                    - user
                    type: object
                  redis:
                    description: A Redis server, which gets a key for each row.
                    nullable: true
                    properties:
                      database:
                        default: 0
                        description: The database's number.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      format:
                        default: Hash
                        description: A row as a Hash with a field for each column that is not NULL, or as a string of Json.
                        enum:
                        - Hash
                        - Json
                        type: string
                      host:
                        description: The primary's host name or address. Redis Cluster is not supported.
                        type: string
                      key:
                        default: '{schema}:{table}:{key}'
                        description: |-
                          A row's key. It has {schema} and {table}, each before a colon, and ends with {key}: the
                          values of the row's key, joined by colons.
                        type: string
                      password:
                        description: The user's password.
                        nullable: true
                        properties:
                          env:
                            description: An environment variable. Works with `tailrace run` only.
                            nullable: true
                            type: string
                          secretKeyRef:
                            description: A key of a Secret in the job's namespace.
                            nullable: true
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs a secretKeyRef; env works with `tailrace run` only
                          rule: has(self.secretKeyRef) && !has(self.env)
                      port:
                        default: 6379
                        description: The server's port.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      tls:
                        default:
                          mode: VerifyFull
                        description: How the connection is encrypted.
                        properties:
                          ca:
                            description: The PEM certificates to trust, in place of the public authorities.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          cert:
                            description: A PEM client certificate.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          key:
                            description: The client certificate's PEM key.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          mode:
                            default: VerifyFull
                            description: |-
                              VerifyFull checks the certificate and the host name, VerifyCA the certificate alone, Require
                              encrypts without checking, and Disable does not encrypt.
                            enum:
                            - VerifyFull
                            - VerifyCA
                            - Require
                            - Disable
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: needs both cert and key, or neither
                          rule: has(self.cert) == has(self.key)
                        - message: needs a ca with mode VerifyCA
                          rule: self.mode != 'VerifyCA' || has(self.ca)
                        - message: has a ca that its mode would not check; use VerifyFull or VerifyCA
                          rule: '!has(self.ca) || self.mode == ''VerifyFull'' || self.mode == ''VerifyCA'''
                        - message: has a cert, but its mode is Disable
                          rule: '!has(self.cert) || self.mode != ''Disable'''
                      user:
                        description: An ACL user. By default, the server's default user.
                        nullable: true
                        type: string
                    required:
                    - host
                    type: object
                  stateSchema:
                    default: tailrace
                    description: The schema in the sink that holds Tailrace's own records. An Iceberg sink has none.
                    type: string
                  stdout:
                    description: |-
                      Every change as a line of Debezium's JSON on standard output. Works with `tailrace run`
                      only.
                    nullable: true
                    properties:
                      events:
                        default:
                          binary: Bytes
                          copy: Consistent
                          decimals: Precise
                          keySchemas: true
                          name: tailrace
                          times: Adaptive
                          tinyIntBooleans: false
                          tombstones: true
                          topic: '{name}.{schema}.{table}'
                          unsignedBigints: Long
                          valueSchemas: true
                        description: The topics and the form of the events.
                        properties:
                          binary:
                            default: Bytes
                            description: Binary data as Bytes, or as a string in Base64, Base64UrlSafe or Hex.
                            enum:
                            - Bytes
                            - Base64
                            - Base64UrlSafe
                            - Hex
                            type: string
                          copy:
                            default: Consistent
                            description: |-
                              Consistent reads a table from one consistent snapshot and sends only later changes. Chunked
                              reads it in parallel and resumably, and then sends all changes since it began, which its
                              rows may already show.
                            enum:
                            - Consistent
                            - Chunked
                            type: string
                          decimals:
                            default: Precise
                            description: |-
                              A decimal as the Precise bytes of its digits, as a Double, which may round it, or as a
                              String.
                            enum:
                            - Precise
                            - Double
                            - String
                            type: string
                          keySchemas:
                            default: true
                            description: Whether a key is wrapped with its schema. That changes its bytes, and so its partition.
                            type: boolean
                          name:
                            default: tailrace
                            description: The source's name in each event, and {name} in the topic. Debezium calls it topic.prefix.
                            type: string
                          times:
                            default: Adaptive
                            description: Adaptive gives times the precision of their column; Connect cuts them to milliseconds.
                            enum:
                            - Adaptive
                            - Connect
                            type: string
                          tinyIntBooleans:
                            default: false
                            description: Whether TINYINT(1) is a boolean.
                            type: boolean
                          tombstones:
                            default: true
                            description: Whether a delete is followed by a record with its key and no value.
                            type: boolean
                          topic:
                            default: '{name}.{schema}.{table}'
                            description: A table's topic, with {name}, and with {schema} and {table} for its names after routing.
                            type: string
                          unsignedBigints:
                            default: Long
                            description: |-
                              BIGINT UNSIGNED as a Long, where a value from 2^63 up pauses its table, or as a Precise
                              decimal.
                            enum:
                            - Long
                            - Precise
                            type: string
                          valueSchemas:
                            default: true
                            description: Whether a value is wrapped with its schema.
                            type: boolean
                        type: object
                      records:
                        default: false
                        description: |-
                          Print each event with its topic, key and headers, and print tombstones. By default, its
                          value alone.
                        type: boolean
                    type: object
                  unloggedCascades:
                    default: Repair
                    description: |-
                      MySQL's binlog does not show what a cascading foreign key changes. Where the sink cannot
                      repeat that, Repair compares the child table with the source after each such change, Fail
                      refuses the table, and Ignore lets a store or a sink of events miss those changes. A sink of
                      events cannot be repaired, so there Repair is as Fail.
                    enum:
                    - Repair
                    - Fail
                    - Ignore
                    type: string
                type: object
                x-kubernetes-validations:
                - message: 'needs a server: exactly one of `mysql`, `postgres`, `kafka`, `clickhouse`, `elasticsearch`, `redis`, `hbase` and `iceberg`'
                  rule: '[has(self.mysql), has(self.postgres), has(self.kafka), has(self.clickhouse), has(self.elasticsearch), has(self.redis), has(self.hbase), has(self.iceberg), has(self.stdout)].exists_one(given, given)'
                - message: stdout would put rows in the pods' logs; it works with `tailrace run` only
                  rule: '!has(self.stdout)'
                - message: this sink cannot give that delivery; leave it out
                  rule: '!has(self.delivery) || self.delivery == ''AtLeastOnce'' || has(self.mysql) || has(self.postgres) || has(self.iceberg) || (has(self.kafka) && self.delivery == ''ExactlyOnce'')'
                - message: Iceberg is always written exactly once; leave delivery out
                  rule: '!has(self.iceberg) || !has(self.delivery) || self.delivery != ''AtLeastOnce'''
              source:
                description: Where the rows come from.
                properties:
                  mongodb:
                    description: |-
                      A MongoDB replica set. A database counts as a schema, and a collection as a table of `_id`
                      and `document`.
                    nullable: true
                    properties:
                      authSource:
                        default: admin
                        description: The database that defines the account.
                        type: string
                      host:
                        description: The host name or address of any member of the replica set. The job reads from the primary.
                        type: string
                      members:
                        description: Other members, each as host:port. They are asked for the primary when `host` is down.
                        items:
                          type: string
                        maxItems: 32
                        type: array
                      password:
                        description: The account's password.
                        nullable: true
                        properties:
                          env:
                            description: An environment variable. Works with `tailrace run` only.
                            nullable: true
                            type: string
                          secretKeyRef:
                            description: A key of a Secret in the job's namespace.
                            nullable: true
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs a secretKeyRef; env works with `tailrace run` only
                          rule: has(self.secretKeyRef) && !has(self.env)
                      port:
                        default: 27017
                        description: That member's port.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      tls:
                        default:
                          mode: VerifyFull
                        description: How the connection is encrypted.
                        properties:
                          ca:
                            description: The PEM certificates to trust, in place of the public authorities.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          cert:
                            description: A PEM client certificate.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          key:
                            description: The client certificate's PEM key.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          mode:
                            default: VerifyFull
                            description: |-
                              VerifyFull checks the certificate and the host name, VerifyCA the certificate alone, Require
                              encrypts without checking, and Disable does not encrypt.
                            enum:
                            - VerifyFull
                            - VerifyCA
                            - Require
                            - Disable
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: needs both cert and key, or neither
                          rule: has(self.cert) == has(self.key)
                        - message: needs a ca with mode VerifyCA
                          rule: self.mode != 'VerifyCA' || has(self.ca)
                        - message: has a ca that its mode would not check; use VerifyFull or VerifyCA
                          rule: '!has(self.ca) || self.mode == ''VerifyFull'' || self.mode == ''VerifyCA'''
                        - message: has a cert, but its mode is Disable
                          rule: '!has(self.cert) || self.mode != ''Disable'''
                      updates:
                        default: Lookup
                        description: |-
                          Where an updated document comes from. Lookup reads it as it is by then, which may be later
                          than the update. PostImage is exact, and needs changeStreamPreAndPostImages on each
                          collection.
                        enum:
                        - Lookup
                        - PostImage
                        type: string
                      user:
                        description: |-
                          An account with the roles readAnyDatabase and clusterMonitor, which authenticates by
                          SCRAM-SHA-256.
                        nullable: true
                        type: string
                    required:
                    - host
                    type: object
                  mysql:
                    description: A MySQL or MariaDB server with a row-based binlog.
                    nullable: true
                    properties:
                      host:
                        description: The server's host name or address.
                        type: string
                      password:
                        description: The account's password.
                        nullable: true
                        properties:
                          env:
                            description: An environment variable. Works with `tailrace run` only.
                            nullable: true
                            type: string
                          secretKeyRef:
                            description: A key of a Secret in the job's namespace.
                            nullable: true
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs a secretKeyRef; env works with `tailrace run` only
                          rule: has(self.secretKeyRef) && !has(self.env)
                      port:
                        default: 3306
                        description: The server's port.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      serverId:
                        description: |-
                          The replica id under which the job reads the binlog. By default derived from the job's
                          lineage id.
                        format: int64
                        maximum: 4294967295.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      tls:
                        default:
                          mode: VerifyFull
                        description: How the connection is encrypted.
                        properties:
                          ca:
                            description: The PEM certificates to trust, in place of the public authorities.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          cert:
                            description: A PEM client certificate.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          key:
                            description: The client certificate's PEM key.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          mode:
                            default: VerifyFull
                            description: |-
                              VerifyFull checks the certificate and the host name, VerifyCA the certificate alone, Require
                              encrypts without checking, and Disable does not encrypt.
                            enum:
                            - VerifyFull
                            - VerifyCA
                            - Require
                            - Disable
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: needs both cert and key, or neither
                          rule: has(self.cert) == has(self.key)
                        - message: needs a ca with mode VerifyCA
                          rule: self.mode != 'VerifyCA' || has(self.ca)
                        - message: has a ca that its mode would not check; use VerifyFull or VerifyCA
                          rule: '!has(self.ca) || self.mode == ''VerifyFull'' || self.mode == ''VerifyCA'''
                        - message: has a cert, but its mode is Disable
                          rule: '!has(self.cert) || self.mode != ''Disable'''
                      user:
                        description: An account with SELECT, LOCK TABLES, REPLICATION SLAVE and REPLICATION CLIENT.
                        type: string
                    required:
                    - host
                    - user
                    type: object
                  postgres:
                    description: A PostgreSQL database, on a server with wal_level = logical.
                    nullable: true
                    properties:
                      database:
                        description: The database. Patterns and routes name the schemas and tables in it.
                        type: string
                      host:
                        description: 'The host name or address of the server that the job reads: the primary, or a standby.'
                        type: string
                      password:
                        description: The role's password.
                        nullable: true
                        properties:
                          env:
                            description: An environment variable. Works with `tailrace run` only.
                            nullable: true
                            type: string
                          secretKeyRef:
                            description: A key of a Secret in the job's namespace.
                            nullable: true
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs a secretKeyRef; env works with `tailrace run` only
                          rule: has(self.secretKeyRef) && !has(self.env)
                      port:
                        default: 5432
                        description: The server's port.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      primary:
                        description: |-
                          Where the primary is, if `host` is a standby. The job reads only its catalogs, with the same
                          role, password and TLS settings.
                        nullable: true
                        properties:
                          host:
                            description: Its host name or address.
                            type: string
                          port:
                            default: 5432
                            description: Its port.
                            format: uint16
                            maximum: 65535.0
                            minimum: 0.0
                            type: integer
                        required:
                        - host
                        type: object
                      publication:
                        description: |-
                          A publication that an administrator has made. The job then alters nothing in the source. By
                          default it makes its own.
                        nullable: true
                        type: string
                      replicaIdentity:
                        default: Manage
                        description: |-
                          For a table whose updates the WAL would not identify, such as one with no key: Manage sets
                          REPLICA IDENTITY FULL on it, and Keep refuses the table and alters nothing.
                        enum:
                        - Manage
                        - Keep
                        type: string
                      slot:
                        description: |-
                          A replication slot that an administrator has made for this job alone, after `publication`. The
                          job never drops it. By default it makes its own.
                        nullable: true
                        type: string
                      tls:
                        default:
                          mode: VerifyFull
                        description: How the connection is encrypted.
                        properties:
                          ca:
                            description: The PEM certificates to trust, in place of the public authorities.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          cert:
                            description: A PEM client certificate.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          key:
                            description: The client certificate's PEM key.
                            nullable: true
                            properties:
                              env:
                                description: An environment variable. Works with `tailrace run` only.
                                nullable: true
                                type: string
                              secretKeyRef:
                                description: A key of a Secret in the job's namespace.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: needs a secretKeyRef; env works with `tailrace run` only
                              rule: has(self.secretKeyRef) && !has(self.env)
                          mode:
                            default: VerifyFull
                            description: |-
                              VerifyFull checks the certificate and the host name, VerifyCA the certificate alone, Require
                              encrypts without checking, and Disable does not encrypt.
                            enum:
                            - VerifyFull
                            - VerifyCA
                            - Require
                            - Disable
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: needs both cert and key, or neither
                          rule: has(self.cert) == has(self.key)
                        - message: needs a ca with mode VerifyCA
                          rule: self.mode != 'VerifyCA' || has(self.ca)
                        - message: has a ca that its mode would not check; use VerifyFull or VerifyCA
                          rule: '!has(self.ca) || self.mode == ''VerifyFull'' || self.mode == ''VerifyCA'''
                        - message: has a cert, but its mode is Disable
                          rule: '!has(self.cert) || self.mode != ''Disable'''
                      user:
                        description: |-
                          A role with REPLICATION and SELECT. Unless `publication` is given, it must also have CREATE on
                          the database, and own the tables or belong to their owner.
                        type: string
                    required:
                    - database
                    - host
                    - user
                    type: object
                  startup:
                    default:
                      mode: Initial
                    description: |-
                      Where a new job begins. Once there is a checkpoint, only the choice of SnapshotOnly still
                      counts.
                    properties:
                      mode:
                        default: Initial
                        description: |-
                          Initial snapshots the tables and then streams their changes; SnapshotOnly ends after the
                          snapshot. Latest, Earliest, Timestamp and Position take no snapshot and stream from that
                          point. Savepoint goes on from where another job was.
                        enum:
                        - Initial
                        - SnapshotOnly
                        - Latest
                        - Earliest
                        - Timestamp
                        - Position
                        - Savepoint
                        type: string
                      position:
                        description: |-
                          For mode Position: the GTID set that is to count as done, or file:offset on a server without
                          GTIDs. For MongoDB, a resume token's `_data`, or a cluster time as seconds.increment.
                        nullable: true
                        type: string
                      savepoint:
                        description: |-
                          For mode Savepoint: <that job's checkpoint id>/savepoints/<name>, under this job's
                          checkpoint url.
                        nullable: true
                        type: string
                      timestamp:
                        description: 'For mode Timestamp: an RFC 3339 time.'
                        format: date-time
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: 'timestamp goes with mode Timestamp: give both or neither'
                      rule: has(self.timestamp) == (self.mode == 'Timestamp')
                    - message: 'position goes with mode Position: give both or neither'
                      rule: has(self.position) == (self.mode == 'Position')
                    - message: 'savepoint goes with mode Savepoint: give both or neither'
                      rule: has(self.savepoint) == (self.mode == 'Savepoint')
                  stop:
                    description: |-
                      Where the job ends, after which it is Completed. By default it never does. A snapshot that
                      is still under way takes the job past this point.
                    nullable: true
                    properties:
                      position:
                        description: |-
                          A position, written as for startup, or as an LSN for PostgreSQL. The job ends once it has
                          applied everything in it.
                        nullable: true
                        type: string
                      timestamp:
                        description: An RFC 3339 time. The job ends before the first transaction that committed after it.
                        format: date-time
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: needs exactly one of timestamp and position
                      rule: has(self.timestamp) != has(self.position)
                  tables:
                    description: |-
                      The tables to capture, as schema.table patterns with *, ?, [a-z], /regex/, `backticks` and a
                      leading ! to exclude. The last pattern that matches wins.
                    items:
                      type: string
                    minItems: 1
                    type: array
                required:
                - tables
                type: object
                x-kubernetes-validations:
                - message: 'needs a server: exactly one of `mysql`, `postgres` and `mongodb`'
                  rule: '[has(self.mysql), has(self.postgres), has(self.mongodb)].exists_one(given, given)'
                - message: a PostgreSQL source cannot start in the past; use startup mode Initial, SnapshotOnly or Latest
                  rule: '!has(self.postgres) || !has(self.startup) || self.startup.mode in [''Initial'', ''SnapshotOnly'', ''Latest'']'
                - message: stop has no meaning with SnapshotOnly; remove it
                  rule: '!has(self.stop) || !has(self.startup) || self.startup.mode != ''SnapshotOnly'''
              suspend:
                default: false
                description: Stops the job at a checkpoint and removes its pods, until it is set back to false.
                type: boolean
              transforms:
                description: Which columns and rows of a table go to the sink. A table may match one transform at most.
                items:
                  description: Chooses the columns and rows that the sink gets of the tables that it matches.
                  properties:
                    hmacKey:
                      description: The key of `hmac()`. Changing it takes a new snapshot of the transform's tables.
                      nullable: true
                      properties:
                        env:
                          description: An environment variable. Works with `tailrace run` only.
                          nullable: true
                          type: string
                        secretKeyRef:
                          description: A key of a Secret in the job's namespace.
                          nullable: true
                          properties:
                            key:
                              description: The key within the Secret.
                              type: string
                            name:
                              description: The Secret's name.
                              type: string
                          required:
                          - key
                          - name
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: needs a secretKeyRef; env works with `tailrace run` only
                        rule: has(self.secretKeyRef) && !has(self.env)
                    match:
                      description: The source tables that it applies to, as patterns.
                      items:
                        type: string
                      minItems: 1
                      type: array
                    primaryKey:
                      description: The selected columns that identify a row in the sink. By default the table's own key.
                      items:
                        type: string
                      type: array
                    select:
                      description: 'The sink''s columns, as in SQL: `* EXCEPT (passport), hmac(email) AS email`. Default *.'
                      nullable: true
                      type: string
                    where:
                      description: A condition on the source's columns. Only the rows that meet it are in the sink.
                      nullable: true
                      type: string
                  required:
                  - match
                  type: object
                type: array
              verify:
                description: |-
                  Compares the sink with the source on a schedule. It is off by default, since it reads every
                  row.
                nullable: true
                properties:
                  every:
                    description: From the end of one comparison to the start of the next, as a Go duration from 1s to 8760h.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 8760h, such as 24h
                      rule: self.matches('^([0-9]*[.]?[0-9]+(ns|us|µs|ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('8760h')
                  repair:
                    default: false
                    description: Writes the rows that differ again.
                    type: boolean
                required:
                - every
                type: object
              workers:
                default: 1
                description: How many worker pods share the work. Also set by `kubectl scale`.
                format: int32
                maximum: 128.0
                minimum: 1.0
                type: integer
            required:
            - sink
            - source
            type: object
            x-kubernetes-validations:
            - message: 'spec.checkpoint is required in a cluster: give it an s3:// url'
              rule: has(self.checkpoint)
            - message: 'spec.checkpoint.id cannot be added or removed: the job resumes from it'
              rule: '!has(self.checkpoint) || !has(oldSelf.checkpoint) || has(self.checkpoint.id) == has(oldSelf.checkpoint.id)'
          status:
            description: What the job is doing, and whether it needs a person.
            nullable: true
            properties:
              behindTables:
                description: Tables that do not stream, furthest behind first, at most 20.
                items:
                  description: A table that does not stream, and so is behind the others.
                  properties:
                    lagSeconds:
                      description: |-
                        How far the sink's table is behind the source's. A first snapshot counts from when the job
                        took the table on.
                      format: int64
                      type: integer
                    reason:
                      description: Why it does not stream.
                      enum:
                      - FirstSnapshot
                      - Copy
                      - Repair
                      - Indexes
                      - SchemaChange
                      - RejectedRow
                      - Release
                      - Obstructed
                      - Stopped
                      type: string
                    table:
                      description: The source table, as schema.table.
                      type: string
                  required:
                  - lagSeconds
                  - reason
                  - table
                  type: object
                type: array
              conditions:
                description: Ready, and while they are true, Reconciling or Stalled, and StaleRows.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              coordinator:
                description: The pod that reads the source's changes.
                nullable: true
                type: string
              health:
                description: The worst that the rest of this status shows, in one word.
                enum:
                - Stalled
                - Unequal
                - NotReady
                - Lagging
                - StaleRows
                - Warning
                - Suspended
                - Healthy
                - null
                nullable: true
                type: string
              lagSeconds:
                description: |-
                  How far the sink is behind the source, in the table that is furthest behind. Paused and
                  stopped tables count.
                format: int64
                nullable: true
                type: integer
              lastCheckpointTime:
                description: When the last checkpoint was stored, in RFC 3339.
                nullable: true
                type: string
              logLagSeconds:
                description: How far the sink is behind the source's log, and so in the tables that stream.
                format: int64
                nullable: true
                type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              operations:
                description: The latest 20 operations.
                items:
                  description: What has come of one operation.
                  properties:
                    message:
                      description: What came of it, or what it waits for.
                      type: string
                    name:
                      description: The operation's name.
                      type: string
                    state:
                      description: Pending, Succeeded or Failed. A verify that finds a difference has Failed.
                      enum:
                      - Pending
                      - Succeeded
                      - Failed
                      type: string
                  required:
                  - message
                  - name
                  - state
                  type: object
                type: array
              phase:
                default: Pending
                description: What the job is doing.
                enum:
                - Pending
                - Snapshotting
                - Streaming
                - Recovering
                - Suspended
                - Completed
                - Failed
                type: string
              position:
                description: The source position of the last checkpoint.
                nullable: true
                type: string
              progress:
                description: The figures of the running job, as `tailrace status` shows them.
                nullable: true
                properties:
                  changesPerSecond:
                    description: Changes sent to the sink, averaged over the last few seconds.
                    format: int64
                    type: integer
                  checkpoints:
                    description: The latest checkpoints, newest first.
                    items:
                      description: One checkpoint that the job has stored.
                      properties:
                        sequence:
                          description: Its number.
                          format: int64
                          type: integer
                        time:
                          description: When it was stored, in RFC 3339.
                          type: string
                      required:
                      - sequence
                      - time
                      type: object
                    type: array
                  copies:
                    description: Up to 20 snapshots that are under way.
                    items:
                      description: How far one table's snapshot has got.
                      properties:
                        estimatedRows:
                          description: The source's estimate of them all.
                          format: int64
                          type: integer
                        rows:
                          description: The rows that the snapshot has read so far.
                          format: int64
                          type: integer
                        secondsLeft:
                          description: At the rate so far.
                          format: int64
                          nullable: true
                          type: integer
                        table:
                          description: The source table, as schema.table.
                          type: string
                      required:
                      - estimatedRows
                      - rows
                      - table
                      type: object
                    type: array
                  heldTables:
                    description: Up to 20 paused tables, whose changes wait.
                    items:
                      description: A paused table, whose changes wait while those of other tables flow on.
                      properties:
                        bytes:
                          description: The size of the changes that wait.
                          format: int64
                          type: integer
                        reason:
                          description: 'What its changes wait for: Copy, Indexes, SchemaChange, RejectedRow or Release.'
                          type: string
                        table:
                          description: The source table, as schema.table.
                          type: string
                      required:
                      - bytes
                      - reason
                      - table
                      type: object
                    type: array
                  tables:
                    description: How many tables the job captures.
                    format: int64
                    type: integer
                  tablesToCopy:
                    description: How many of them are being snapshotted, or wait for that.
                    format: int64
                    type: integer
                  workers:
                    description: The workers that take part.
                    items:
                      description: One worker, with the key groups that it writes.
                      properties:
                        keyGroups:
                          description: |-
                            The key groups that it writes, as first-last; empty if it has none. Where batches commit in
                            order, every worker with a lane writes them all.
                          type: string
                        name:
                          description: The worker's pod.
                          type: string
                      required:
                      - keyGroups
                      - name
                      type: object
                    type: array
                required:
                - changesPerSecond
                - checkpoints
                - copies
                - heldTables
                - tables
                - tablesToCopy
                - workers
                type: object
              replicas:
                default: 0
                description: How many workers take part in the job.
                format: int32
                type: integer
              selector:
                description: The label selector of the worker pods.
                nullable: true
                type: string
              staleTables:
                description: Tables whose targets may hold rows that the source has deleted, at most 20.
                items:
                  description: Something about one table that a person should know.
                  properties:
                    errorId:
                      description: Present if the sink rejects one row. A `skip` operation takes it.
                      nullable: true
                      type: string
                    message:
                      description: What happened, and what to do about it.
                      type: string
                    table:
                      description: The source table, as schema.table.
                      type: string
                  required:
                  - message
                  - table
                  type: object
                type: array
              troubledTables:
                description: |-
                  Tables that are stopped, being retried, or withheld in whole or in part, at most 20. The
                  other tables flow on.
                items:
                  description: Something about one table that a person should know.
                  properties:
                    errorId:
                      description: Present if the sink rejects one row. A `skip` operation takes it.
                      nullable: true
                      type: string
                    message:
                      description: What happened, and what to do about it.
                      type: string
                    table:
                      description: The source table, as schema.table.
                      type: string
                  required:
                  - message
                  - table
                  type: object
                type: array
              verification:
                description: What the last comparison under spec.verify found.
                nullable: true
                properties:
                  message:
                    description: What it found, and where the full result is.
                    type: string
                  time:
                    description: When it ended, in RFC 3339.
                    type: string
                  unequalTables:
                    description: How many tables differ or could not be compared, after any repair.
                    format: int64
                    type: integer
                required:
                - message
                - time
                - unequalTables
                type: object
              warnings:
                description: What works for now and needs a person before long, such as WAL that piles up in the source.
                items:
                  type: string
                type: array
              withheldChanges:
                description: The latest 20 schema changes that the sink did not get, in whole or in part.
                items:
                  description: Something about one table that a person should know.
                  properties:
                    errorId:
                      description: Present if the sink rejects one row. A `skip` operation takes it.
                      nullable: true
                      type: string
                    message:
                      description: What happened, and what to do about it.
                      type: string
                    table:
                      description: The source table, as schema.table.
                      type: string
                  required:
                  - message
                  - table
                  type: object
                type: array
            type: object
        required:
        - spec
        title: CdcJob
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.workers
        statusReplicasPath: .status.replicas
      status: {}

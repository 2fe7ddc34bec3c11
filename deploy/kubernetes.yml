# A cluster of two processes, for Kubernetes 1.28 or later. docs/operations.md shows how to make its Secret.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: talent-sync
spec:
  # Change it together with TALENT_SYNC_PEERS, and never by `kubectl scale` or an autoscaler.
  replicas: 2
  serviceName: talent-sync-peers
  # Nothing is committed until every pod runs, so none should wait for another to be ready.
  podManagementPolicy: Parallel
  # Different builds do not form a cluster. Readiness does not ask for one, so the update still goes through.
  updateStrategy: {type: RollingUpdate}
  selector:
    matchLabels: {app.kubernetes.io/name: talent-sync}
  template:
    metadata:
      labels: {app.kubernetes.io/name: talent-sync}
    spec:
      # The pause before the signal, the 8 seconds that the job may take, and some to spare.
      terminationGracePeriodSeconds: 20
      automountServiceAccountToken: false
      # The Services' variables would begin as the job's settings do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: talent-sync}
      containers:
        - name: talent-sync
          # Peers must be one executable: never reuse a tag, and keep to nodes of one architecture.
          image: talent-sync:0.1.0
          args: [run]
          env:
            - {name: TALENT_SYNC_BROKERS, value: "kafka:9092"}
            - name: TALENT_SYNC_PEERS
              value: talent-sync-0.talent-sync-peers:8481,talent-sync-1.talent-sync-peers:8481
            - name: TALENT_SYNC_PROCESS
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            # A pod's own name need not resolve yet when it starts.
            - {name: TALENT_SYNC_PEER_LISTEN, value: "0.0.0.0:8481"}
            - {name: TALENT_SYNC_LISTEN, value: "0.0.0.0:8480"}
            # With no CPU limit, the default would count the node's cores.
            - {name: TALENT_SYNC_WORKERS, value: "2"}
            - {name: TALENT_SYNC_LOG_FORMAT, value: json}
            - {name: TALENT_SYNC_DATABASE_URL_FILE, value: /etc/talent-sync/database-url}
            - {name: TALENT_SYNC_KAFKA_OPTIONS_FILE, value: /etc/talent-sync/kafka-options}
            - {name: TALENT_SYNC_CLUSTER_SECRET_FILE, value: /etc/talent-sync/cluster-secret}
          ports:
            - {name: http, containerPort: 8480}
            - {name: peers, containerPort: 8481}
          # Ten minutes for the migrations.
          startupProbe:
            httpGet: {path: /health/startup, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Lets the Service stop sending requests first.
          lifecycle:
            preStop:
              exec: {command: [sleep, "3"]}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/talent-sync, readOnly: true}
      volumes:
        - name: secrets
          # 0440
          secret: {secretName: talent-sync, defaultMode: 288}
---
# The pods' names, for each other and for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: talent-sync-peers
  labels: {app.kubernetes.io/name: talent-sync}
spec:
  clusterIP: None
  # Otherwise an outage of Postgres would take the names away too.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: talent-sync}
  ports:
    - {name: peers, port: 8481, targetPort: peers}
    - {name: metrics, port: 8480, targetPort: http}
---
# The API, from the pods that are ready.
apiVersion: v1
kind: Service
metadata:
  name: talent-sync
spec:
  selector: {app.kubernetes.io/name: talent-sync}
  ports:
    - {name: http, port: 8480, targetPort: http}
---
# Traffic between peers is not encrypted, so nothing else may reach their port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: talent-sync
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: talent-sync}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
    - ports: [{port: peers}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: talent-sync}
---
# Keeps the API up while nodes are drained.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: talent-sync
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: talent-sync}
